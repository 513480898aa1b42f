"""What an access token may do inside its sandbox."""
