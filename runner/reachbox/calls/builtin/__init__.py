"""The tools that the call layer itself offers."""
