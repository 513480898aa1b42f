"""Jobs on other machines, through Celery."""
