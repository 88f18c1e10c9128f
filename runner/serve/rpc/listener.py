"""Offers the service on its port, with gRPC's health check and reflection."""

import os
import socket
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from grpc import StatusCode
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from runner import credentials, errors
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
_CODES: dict[Any, StatusCode] = {  # the first that fits an error is its status
    errors.DamagedError: StatusCode.DATA_LOSS,
    InputError: StatusCode.INVALID_ARGUMENT,
    (errors.OutageError, errors.StoreError, errors.LedgerError): StatusCode.UNAVAILABLE,
    SpotswarmError: StatusCode.INTERNAL,
}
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


def _handler(training: Training, method: Any, out: Output) -> Any:
    """On the wire, a single reply is a stream of one, so each method has this kind of handler."""
    answer, (request, reply) = getattr(training, method.name.lower()), protocol.types_of(method)

    def replies(message: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            answered = answer(message, context)
            yield from answered if method.server_streaming else [answered]
        except SpotswarmError as error:
            code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
            text = credentials.redact(str(error))[:_LONGEST_ERROR]
            context.abort(error.code if isinstance(error, protocol.Refused) else code, text)
        except Exception:
            out.warn(f"A call failed.\n{traceback.format_exc()}")
            context.abort(StatusCode.INTERNAL, "The server failed. Its log has the cause.")

    return grpc.unary_stream_rpc_method_handler(
        replies, request.FromString, reply.SerializeToString
    )


def _add_services(server: grpc.Server, training: Training, out: Output) -> None:
    ours = protocol.SERVICE.full_name
    handlers = {each.name: _handler(training, each, out) for each in protocol.SERVICE.methods}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(ours, handlers)])
    checks = health.HealthServicer()
    checks.set(ours, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = (ours, health.SERVICE_NAME, reflection.SERVICE_NAME)
    reflection.enable_server_reflection(names, server)
