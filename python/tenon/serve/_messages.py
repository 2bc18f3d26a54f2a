"""What the HTTP front end and the replicas tell each other."""

from dataclasses import dataclass

from .._arrays import TensorInfo


class Refusal(Exception):
    """A request that gets no result, and the HTTP status that says why."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Settings:
    """How each model is run, and what its requests may ask."""

    device: str = "auto"
    threads: int = 0
    max_batch_size: int = 32
    max_batch_delay: float = 0
    max_request_bytes: int = 64 << 20
    timeout: float = 60
    max_queue: int = 256
    #: Libraries of custom operators, which each process loads for itself.
    plugins: tuple[str, ...] = ()


@dataclass(frozen=True)
class Description:
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    device: str
    #: Empty if requests are joined.
    why_not_batched: str


@dataclass(frozen=True)
class Query:
    """A request as it arrived. Replicas read it, since there can be many of them."""

    body: bytes
    #: The length of the JSON, if binary tensors follow it.
    header_length: int | None = None
    encoding: str = "identity"


@dataclass(frozen=True)
class Reply:
    body: bytes
    header_length: int | None = None
    status: int = 200
    #: How many requests shared the run that answered this one, and how long it took.
    batch_requests: int = 0
    run_seconds: float = 0
