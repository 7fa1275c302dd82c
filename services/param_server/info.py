"""The environment's `info` numbers, for Prometheus."""

from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

_MEANINGS = {
    "train_info": "Mean of a number in the environment's info, at the ends of the latest games.",
    "eval_info": "The same in the latest evaluation.",
}


class InfoGauges(Collector):
    """A key may be any text, so it is a label and no part of a metric's name."""

    def __init__(self) -> None:
        self.scalars: Mapping[str, float] = {}
        """Replaced whole, since a scrape reads it on another thread."""

    def collect(self) -> Iterator[Metric]:
        for kind, meaning in _MEANINGS.items():
            family = GaugeMetricFamily(f"mullzero_{kind}", meaning, labels=["role", "key"])
            for name, value in self.scalars.items():
                if name.startswith(f"{kind}/"):
                    family.add_metric(["param_server", name.partition("/")[2]], value)
            yield family
