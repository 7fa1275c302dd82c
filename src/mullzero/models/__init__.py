"""The networks: their parts, what their outputs mean, and how the search calls them."""

from mullzero.models.body import Body
from mullzero.models.network import Network, build_network

__all__ = ["Body", "Network", "build_network"]
