"""The names that two route files have yet to import from their homes."""

from reachbox.server.models import Visiting as Visiting
from reachbox.server.requests import Visit as Visit
