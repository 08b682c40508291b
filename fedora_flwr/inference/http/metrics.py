"""The Prometheus metrics of a service."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fedora_flwr.inference.online.state import SiteState
from fedora_flwr.inference.online.topology import DEVICE_RESOURCES
from fedora_flwr.inference.service import Service

LATENCY_BUCKETS_S = (0.001, 0.002, 0.003, 0.005, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 1, 10)


class ServiceMetrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._registry = service, CollectorRegistry()
        self._requests = Counter(
            "fedora_requests", "Requests by HTTP status", ["op", "code"], registry=self._registry
        )
        self._latency = Histogram(
            "fedora_request_duration_seconds",
            "Time from a request's headers to its reply",
            ["op"],
            registry=self._registry,
            buckets=LATENCY_BUCKETS_S,
        )
        self._registry.register(self)

    def record_request(self, operation: str, status_code: int, duration_s: float) -> None:
        self._requests.labels(operation, status_code).inc()
        self._latency.labels(operation).observe(duration_s)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        state = self._service.scheduler.state
        counters = state.counters
        for name, documentation, count in (
            ("admitted", "Admitted", counters.arrival_count - counters.rejected_count),
            ("rejected", "Rejected by reject_late", counters.rejected_count),
            ("finished", "Ended without being withdrawn", counters.finished_count),
        ):
            yield CounterMetricFamily(f"fedora_applications_{name}", documentation, count)
        yield CounterMetricFamily(
            "fedora_deadline_misses", "Finished after their deadline", counters.missed_count
        )
        yield GaugeMetricFamily(
            "fedora_applications_active", "Not yet ended", len(state.list_admitted_jobs())
        )
        down = GaugeMetricFamily("fedora_server_down", "1 if out of service", labels=["server"])
        for name, server in state.topology.servers.items():
            down.add_metric([name], server.is_down)
        yield down
        policy = GaugeMetricFamily("fedora_policy_info", "The policy in use", labels=["version"])
        policy.add_metric([self._service.policy_version], 1)
        yield policy
        yield from _collect_loads(state)


def _collect_loads(state: SiteState) -> Iterator[Metric]:
    """As of the scheduler's clock, which only requests advance."""
    labels, now_s = ["resource", "name"], state.now_s
    load = GaugeMetricFamily("fedora_resource_load", "The share reserved now", labels=labels)
    backlog = GaugeMetricFamily(
        "fedora_resource_backlog_seconds", "Reserved time ahead, times its share", labels=labels
    )
    keys = [("server", name) for name in state.topology.servers]
    keys += [(resource, name) for name in state.topology.devices for resource in DEVICE_RESOURCES]
    reservations = state.collect_reservations(keys, now_s)
    for key in keys:
        intervals = reservations[key]
        load.add_metric(key, sum(each.share for each in intervals if each.start_s <= now_s))
        backlog.add_metric(
            key, sum(each.share * (each.finish_s - max(each.start_s, now_s)) for each in intervals)
        )
    yield from (load, backlog)
