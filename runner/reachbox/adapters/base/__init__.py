"""What more than one adapter uses."""
