"""Ranks tools for a query. These modules import NumPy, so they are imported only once somebody searches."""
