"""What /metrics reports. The front end sees every request, so it counts for all replicas."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ._messages import Reply

_MODEL = ("model", "version")
_SECONDS = [scale * 10.0**power for power in range(-3, 2) for scale in (1, 2.5, 5)]


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "tenon_requests",
            "Inference requests, by HTTP status",
            (*_MODEL, "status"),
            registry=registry,
        )
        self._request_seconds = Histogram(
            "tenon_request_seconds",
            "From a successful request's arrival to its reply",
            _MODEL,
            buckets=_SECONDS,
            registry=registry,
        )
        self._run_seconds = Histogram(
            "tenon_run_seconds",
            "The time of the run that answered a request",
            _MODEL,
            buckets=_SECONDS,
            registry=registry,
        )
        self._batch_requests = Histogram(
            "tenon_batch_requests",
            "How many requests shared the run that answered a request",
            _MODEL,
            buckets=[2**power for power in range(9)],
            registry=registry,
        )
        self.pending = Gauge(
            "tenon_pending_requests", "Accepted and not yet answered", _MODEL, registry=registry
        )
        self.replicas = Gauge("tenon_replicas", "Running replicas", _MODEL, registry=registry)

    def record(self, name: str, version: int, reply: Reply, seconds: float) -> None:
        self._requests.labels(name, version, reply.status).inc()
        if reply.status == 200:
            self._request_seconds.labels(name, version).observe(seconds)
            self._run_seconds.labels(name, version).observe(reply.run_seconds)
            self._batch_requests.labels(name, version).observe(reply.batch_requests)

    def text(self) -> bytes:
        return generate_latest(self._registry)
