"""An engine's status in the form that Prometheus reads."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from urnstream.server.engine import Engine

_GAUGES = {
    "ok": "1 while /healthz passes.",
    "events_per_second": "Accepted, over the last five seconds.",
    "events_per_minute": "Accepted, over the last minute.",
    "keys": "In the state.",
    "stray_dates": "Events dated far ahead of their neighbours, since the start.",
    "profit": "Realised from fills, over all keys.",
    "alarms": "Keys whose alarm stands.",
    "checkpoint_age_seconds": "Since the last commit finished.",
    "checkpoint_duration_seconds": "How long the last commit took.",
}


class _Status(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        status = self._engine.status()
        yield CounterMetricFamily("urnstream_events_accepted", "Counted.", status["accepted"])
        yield CounterMetricFamily("urnstream_events_filtered", "Left out.", status["filtered"])
        rejected = CounterMetricFamily("urnstream_events_rejected", "Set aside.", labels=["reason"])
        for reason, count in status["rejected"].items():
            rejected.add_metric([reason], count)
        yield rejected
        if unit := status["lag_unit"]:
            yield GaugeMetricFamily(f"urnstream_source_lag_{unit}", "Not yet read.", status["lag"])
        for name, meaning in _GAUGES.items():
            if status[name] is not None:
                yield GaugeMetricFamily(f"urnstream_{name}", meaning, status[name])


def registry_of(engine: Engine) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Status(engine))
    registry.register(engine.latency)
    ProcessCollector(registry=registry)
    return registry
