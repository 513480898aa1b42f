"""What tools exist: tool files, loaded, checked and kept current."""
