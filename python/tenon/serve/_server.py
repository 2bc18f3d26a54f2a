"""Runs the server, from finding the models to the last process's end."""

import re
import signal
import socket
from collections.abc import Sequence

import uvicorn

from .._core import Error
from .._custom import load_plugin_library
from .._engine import Engine
from ._cluster import STOP_SIGNALS, joined_ray, private_ray
from ._http import Endpoint, FrontEnd
from ._options import Options
from ._repository import Source, find_models, open_engine


def _bind(host: str, port: int) -> socket.socket:
    """It does not listen yet, so clients are turned away until there is something to serve."""
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = choices[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        return listener
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on {host} port {port}: {error}") from error


def _open_engines(options: Options) -> dict[Source, Engine]:
    for library in options.settings.plugins:
        load_plugin_library(library)
    engines = {
        source: open_engine(source.path, options.precision, options.shapes)
        for source in find_models(options.path, options.note)
    }
    inputs = {port.name for engine in engines.values() for port in engine.inputs}
    if unknown := sorted(options.shapes.keys() - inputs):
        raise Error(f"--shape names {unknown[0]!r}, which is not an input of any model")
    return engines


def _stop_on_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)


def _answer(listener: socket.socket, endpoints: Sequence[Endpoint], options: Options) -> None:
    for each in endpoints:
        reason = each.description.why_not_batched
        batching = f"not batched, since {reason}" if reason else "batched"
        options.note(
            f"{each.name!r} version {each.version} on {each.description.device}: {batching}"
        )
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        FrontEnd(endpoints, options.settings).application(),
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        # Triton's clients keep idle connections, and do not expect the server to close them.
        timeout_keep_alive=3600,
        timeout_graceful_shutdown=round(options.settings.timeout) + 1,
    )
    listener.listen(config.backlog)
    print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
    # On a signal, uvicorn answers the requests that it has, and then passes the signal on.
    uvicorn.Server(config).run([listener])


def serve(options: Options) -> None:
    """Ends by raising KeyboardInterrupt."""
    _stop_on_signals()
    # What can be refused is refused before Ray is started.
    with _bind(options.host, options.port) as listener:
        engines = _open_engines(options)
        options.note(f"joining Ray at {options.address}" if options.address else "starting Ray")
        with joined_ray(options.address) if options.address else private_ray():
            _stop_on_signals()  # Ray has put its own handler in place.
            from ._deployment import Model, deployed

            usual = {name: shapes[1] for name, shapes in options.shapes.items()}
            models = [Model.store(s.name, s.version, engines.pop(s), usual) for s in list(engines)]
            host, port = listener.getsockname()[:2]
            owner = re.sub(r"[^\w.]", "-", f"{socket.gethostname()}-{host}-{port}")
            options.note("starting the replicas")
            with deployed(
                models, options.settings, options.scale, owner, options.note
            ) as endpoints:
                _answer(listener, endpoints, options)
