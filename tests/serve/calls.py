"""The service and a caller of it, for tests and the benchmark."""

import json
import time
from contextlib import contextmanager
from dataclasses import dataclass

import grpc
import pytest

from runner.config.composer import Composer
from runner.console.output import Output
from runner.serve.rpc import protocol
from runner.serve.rpc.access import client_token
from runner.serve.rpc.listener import listening
from tests.drive import ROOT, wait_for
from tests.services.programs import free_port

OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 500)]
ONLY_THE_SERVICE = ("task=serve", "serve.cron=null", "serve.port=null")


@dataclass
class Caller:
    address: str
    token: str
    queue: object = None  # of a service in this process

    def __post_init__(self):
        self.channel = grpc.insecure_channel(self.address, OPTIONS)

    def __call__(self, method, /, *overrides, **fields):
        fields |= {"overrides": overrides} if overrides else {}
        return protocol.call(self.channel, self.token, method, **fields)

    def wait_until_up(self):
        """Even a refusal is an answer."""
        ask = self.channel.unary_unary("/grpc.health.v1.Health/Check")
        wait_for(lambda: ask.future(b"").code().name == "UNAUTHENTICATED", seconds=120)

    def refusal(self, method, /, *overrides, **fields):
        """The name of the status code, and the message."""
        with pytest.raises(grpc.RpcError) as caught:
            next(self(method, *overrides, **fields))
        return caught.value.code().name, caught.value.details()

    def events(self, job_id, after=0):
        """Each event as a caller gets it who reconnects with the last seq that it saw."""
        while True:
            try:
                for message in self("Watch", job_id=job_id, after=after):
                    after = message.seq
                    yield json.loads(message.json)
                return
            except grpc.RpcError as error:
                if error.code().name not in ("UNAVAILABLE", "CANCELLED"):
                    raise
                time.sleep(0.2)


def own_jobs(*overrides, config_dir=ROOT / "tests/toy"):
    return Composer(str(config_dir)).jobs([*ONLY_THE_SERVICE, *overrides])


@contextmanager
def service(*overrides, **options):
    """A caller of a service in this process. Its jobs stay queued until `queue.tick()`."""
    port = free_port()
    with listening(own_jobs(f"serve.grpc_port={port}", *overrides, **options), Output()) as queue:
        caller = Caller(f"127.0.0.1:{port}", client_token("127.0.0.1"), queue)
        with caller.channel:
            yield caller
