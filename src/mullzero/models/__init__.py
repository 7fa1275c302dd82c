"""The networks: their parts, what their outputs mean, and their faster form for inference."""

from mullzero.models.body import Body
from mullzero.models.network import Network, build_network

__all__ = ["Body", "Network", "build_network"]
