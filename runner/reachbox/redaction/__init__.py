"""What must stay out of records and logs, and how it is hidden."""
