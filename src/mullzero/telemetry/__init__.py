"""What each service measures. The same numbers go to Prometheus and into heartbeats."""

from mullzero.telemetry.meter import Meter

__all__ = ["Meter"]
