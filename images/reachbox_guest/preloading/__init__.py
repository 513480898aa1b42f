"""What templates load ahead of scripts, and how that is kept from changing an answer."""
