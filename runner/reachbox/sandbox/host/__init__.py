"""What of the host's disk a run reads, and where its files land."""
