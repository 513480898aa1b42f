"""The record of calls, and the alerts that they raise."""
