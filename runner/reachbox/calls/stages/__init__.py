"""The steps that ``pipeline.py`` takes every call through."""
