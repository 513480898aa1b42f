"""One module for each page. Each offers ``ROUTES``."""
