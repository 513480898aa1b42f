"""The operator's pages at /console. They are made on the server, and work without their one small script."""
