"""One service's metrics."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mullzero.telemetry.catalogue import METRICS, is_metric


class Meter(Collector):
    """Holds plain numbers, which are cheap to set, and renders them when they are scraped."""

    def __init__(self, role: str) -> None:
        self.role = role
        self._values: dict[str, float] = {}
        self._running: dict[str, float] = {}
        self._started = time.monotonic()
        self._gpu = ""
        self._read_gpu: Callable[[], Mapping[str, float]] = dict
        # A scrape that missed a block as it ended would later see a counter go back.
        self._clocks = threading.Lock()
        self.registry = prometheus.CollectorRegistry()
        self.registry.register(self)
        prometheus.ProcessCollector(registry=self.registry)
        build = prometheus.Info("mullzero_build", "1 for each service.", registry=self.registry)
        build.info({"role": role, "version": version("mullzero")})

    def record(self, metrics: Mapping[str, float]) -> None:
        """Add to the counters among `metrics`, and set the gauges."""
        for name, number in metrics.items():
            if not is_metric(name):
                raise KeyError(f"{name} is not in the catalogue of metrics.")
            before = self._values.get(name, 0.0) if name.endswith("_total") else 0.0
            self._values[name] = before + number

    def watch_gpu(self, uuid: str, read: Callable[[], Mapping[str, float]]) -> None:
        """Its gauges are read for each snapshot, so they stay fresh while the service waits."""
        self._gpu, self._read_gpu = uuid, read

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Count the seconds of a block. They show while it still runs."""
        with self._clocks:
            self._running[name] = start = time.monotonic()
        try:
            yield
        finally:
            with self._clocks:
                self._running.pop(name, None)
                self.record({name: time.monotonic() - start})

    def snapshot(self) -> dict[str, float]:
        with self._clocks:
            values, running, now = dict(self._values), dict(self._running), time.monotonic()
        for name, start in running.items():
            values[name] = values.get(name, 0.0) + now - start
        if "busy_seconds_total" in values:
            # Rounded, so that a counter which stands still is never seen to go back.
            idle = now - self._started - values["busy_seconds_total"]
            values["waiting_seconds_total"] = round(idle, 2)
        return {**values, **self._read_gpu()}

    def collect(self) -> Iterator[Metric]:
        for name, value in self.snapshot().items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            labels = {"role": self.role} | ({"gpu": self._gpu} if name.startswith("gpu_") else {})
            meaning = METRICS.get(name, "Recorded by the user's code.")
            family = kind(f"mullzero_{name}", meaning, labels=list(labels))
            family.add_metric(list(labels.values()), value)
            yield family
