"""What the adapters that post JSON share."""

from reachbox.adapters.http.base import OriginAdapter

__all__ = ["OriginAdapter"]
