"""Who may call the service: its token, and TLS wherever the token would leave this machine."""

import hmac
import ipaddress
import os
import re
import secrets
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc
from filelock import FileLock

from runner.credentials import TOKEN
from runner.cron import ServeSpec
from runner.errors import InputError
from runner.ledger.home import home

_SHORTEST_HERE, _SHORTEST_ELSEWHERE = 8, 32
_NEW_TOKEN = "openssl rand -hex 32"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def token_file() -> Path:
    return home() / "token"


def server_token(host: str) -> str:
    """The user's token, or else one that is made once and that only this user can read."""
    file = token_file()
    if not os.environ.get(TOKEN):
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                draft = file.with_suffix(".new")
                draft.touch(0o600)
                draft.write_text(secrets.token_hex(32))
                draft.replace(file)
        if file.stat().st_mode & 0o077:
            raise InputError(f"Other users could read {file}. Delete it, to get a new token.")
    token = _token()
    if len(token) < (shortest := _SHORTEST_HERE if is_loopback(host) else _SHORTEST_ELSEWHERE):
        raise InputError(
            f"The token could be guessed: on {host} it needs {shortest} characters. Set {TOKEN} "
            f"to a new one: {_NEW_TOKEN}"
        )
    return token


def client_token(host: str) -> str:
    """The token of this machine's own server is never sent to another machine."""
    if not os.environ.get(TOKEN) and not (is_loopback(host) and token_file().is_file()):
        raise InputError(f"Set {TOKEN} to the server's token. task=serve says where that is.")
    return _token()


def _token() -> str:
    token = (os.environ.get(TOKEN) or token_file().read_text(errors="replace")).strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise InputError(f"A token is ASCII with no spaces. Set {TOKEN} to one: {_NEW_TOKEN}")
    return token


def server_tls(spec: ServeSpec) -> grpc.ServerCredentials | None:
    """None for plain text, which only loopback may have."""
    if spec.tls_cert is None and spec.tls_key is None and is_loopback(spec.grpc_host):
        return None
    if spec.tls_cert is None or spec.tls_key is None:
        raise InputError(
            f"The service on {spec.grpc_host} needs both serve.tls_cert and serve.tls_key, or its "
            "token could be read on the way. Only 127.0.0.1 may go without TLS."
        )
    cert, key = (Path(name).expanduser() for name in (spec.tls_cert, spec.tls_key))
    try:  # gRPC would only say that it cannot bind
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise InputError(
            f"{cert} and {key} cannot be used for TLS ({error}). serve.tls_cert and serve.tls_key "
            "must be PEM files of a certificate and its key, without a password."
        ) from None
    return grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())])


class RequireToken(grpc.ServerInterceptor):
    """Refuses any call without the token, health and reflection too, before reading its request."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def intercept_service(
        self, continuation: Callable[[Any], Any], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata).get("authorization", "")
        scheme, _, token = str(given).partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token):
            return continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


def _refuse(requests: object, context: grpc.ServicerContext) -> Any:
    context.abort(
        grpc.StatusCode.UNAUTHENTICATED,
        "This call lacks the server's token, or has a wrong one. Send it as `authorization: Bearer "
        f"TOKEN`, or for spotswarm set {TOKEN}.",
    )
