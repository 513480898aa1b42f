"""What code that was written for a notebook expects. Only code that needs a part of this loads it."""
