"""Offers the service on its port, with gRPC's health check and reflection."""

import os
import socket
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from runner import credentials
from runner.console.output import Output
from runner.cron import ServeSpec
from runner.errors import InputError, SpotswarmError
from runner.job import Job
from runner.serve.rpc import protocol
from runner.serve.rpc.access import RequireToken, server_tls, server_token, token_file
from runner.serve.rpc.job_queue import JobQueue
from runner.serve.rpc.service import MOST_STREAMS, Training

MOST_REQUEST_BYTES = 2**16
_THREADS = 2 * MOST_STREAMS  # so that watchers cannot keep a Cancel out
_LONGEST_ERROR = 2000  # characters: a status travels in a header, which clients limit
_KEYS = ("grpc_host", "grpc_port", "tls_cert", "tls_key")
_OPTIONS = {
    "grpc.max_receive_message_length": MOST_REQUEST_BYTES,
    "grpc.so_reuseport": 0,  # or two servers would share a port, and each get some of the calls
    "grpc.keepalive_time_ms": 60_000,  # to notice a watcher that has vanished
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 5000,
}


@contextmanager
def listening(jobs: Sequence[Job], out: Output) -> Iterator[JobQueue | None]:
    """Answer calls within the block, which has to tick the queue. None if there is no service."""
    spec = jobs[0].serve
    try:
        server = None if spec.grpc_port is None else _bound_server(spec)
    except InputError as error:
        # A command that only wants its schedule, perhaps beside another server, must still work.
        defaults = (getattr(spec, key) == getattr(ServeSpec, key) for key in _KEYS)
        if not all(defaults) or {f"serve.{key}" for key in _KEYS} & {*jobs[0].origin.given}:
            raise
        out.warn(f"This server takes no calls. {error}")
        server = None
    if server is None:
        yield None
        return
    queue = JobQueue(jobs[0].store)
    _add_services(server, Training(jobs, queue), out)
    server.start()
    try:
        source = credentials.TOKEN if os.environ.get(credentials.TOKEN) else token_file()
        place = _address(spec) + " with TLS" * bool(spec.tls_cert)
        out.note(f"The service is at {place}. Its token is in {source}")
        yield queue
    finally:
        server.stop(grace=None).wait()
        queue.stop()


def _bound_server(spec: ServeSpec) -> grpc.Server:
    host, address = spec.grpc_host.strip("[]"), _address(spec)
    tls = server_tls(spec)
    server = grpc.server(
        ThreadPoolExecutor(_THREADS),
        interceptors=[RequireToken(server_token(host))],
        options=list(_OPTIONS.items()),
        maximum_concurrent_rpcs=_THREADS,
    )
    try:
        # gRPC does not say why it cannot bind, and is content with one of a name's addresses.
        family, *_, place = socket.getaddrinfo(host, spec.grpc_port)[0]
        socket.create_server(place, family=family).close()
        server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except (OSError, UnicodeError, RuntimeError) as error:
        raise InputError(
            f"The service cannot be offered on {address} ({error}). Change serve.grpc_port or "
            "serve.grpc_host, or go without: serve.grpc_port=null"
        ) from None
    return server


def _address(spec: ServeSpec) -> str:
    host = spec.grpc_host.strip("[]")
    return f"[{host}]:{spec.grpc_port}" if ":" in host else f"{host}:{spec.grpc_port}"


def _add_services(server: grpc.Server, training: Training, out: Output) -> None:
    @contextmanager
    def explained(context: grpc.ServicerContext) -> Iterator[None]:
        try:
            yield
        except SpotswarmError as error:
            text = credentials.redact(str(error))[:_LONGEST_ERROR]
            context.abort(protocol.code_of(error), text)
        except Exception:
            out.warn(f"A call failed.\n{traceback.format_exc()}")
            context.abort(grpc.StatusCode.INTERNAL, "The server failed. Its log has the cause.")

    def behaviour(name: str, streams: bool) -> Callable[..., Any]:
        method = getattr(training, name.lower())

        def reply(request: Any, context: grpc.ServicerContext) -> Any:
            with explained(context):
                return method(request, context)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            with explained(context):
                yield from method(request, context)

        return stream if streams else reply

    server.add_generic_rpc_handlers([protocol.handlers(behaviour)])
    checks = health.HealthServicer()
    checks.set(protocol.SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (protocol.SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
