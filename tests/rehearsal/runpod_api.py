"""The part of RunPod's GraphQL API that SkyPilot uses, answered from an `Account`."""

import json
import os
import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rehearsal.account import Account, RefusedError, Rental
from tests.rehearsal.catalog import CARDS, Card

API_KEY = "rehearsal-key"

STRING = r'"(?:[^"\\]|\\.)*"'
CARD_OF = {card.runpod_id: card for card in CARDS}


def answer(account: Account, query: str, caller: str) -> dict[str, object]:
    """The `data` for one query. Both clients write every argument inline, so patterns will do."""
    words = set(re.findall(r"\w+", re.sub(STRING, "", query)))
    arguments = {
        key: json.loads(value) for key, value in re.findall(rf"(\w+): ({STRING}|\d+)", query)
    }
    for operation, spot in (("podRentInterruptable", True), ("podFindAndDeployOnDemand", False)):
        if operation in words:
            name, count = arguments["name"], arguments["gpuCount"]
            card = _card(arguments["gpuTypeId"])
            return {operation: _pod(account.rent(name, card, count, spot, arguments["dockerArgs"]))}
    if "podTerminate" in words:
        account.terminate(arguments["podId"], caller)
        return {"podTerminate": None}
    if "updateUserSettings" in words:
        account.public_keys = arguments["pubKey"]
        return {"updateUserSettings": _user(account)}
    if "gpuTypes" in words:
        cards = [_card(arguments["id"])] if "id" in arguments else CARDS
        return {"gpuTypes": [{"id": c.runpod_id, "memoryInGb": c.memory_gb} for c in cards]}
    if "myself" in words:
        return {"myself": _user(account)}
    raise RefusedError(f"The stand-in does not know this operation: {' '.join(query.split())}")


def server(account: Account, host: str, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> None:
            """SkyPilot's test of whether it is online."""
            self.send_response(HTTPStatus.OK)
            self.end_headers()

        def do_POST(self) -> None:
            query = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["query"]
            if self.headers["Authorization"] != f"Bearer {API_KEY}":
                self.send_error(HTTPStatus.UNAUTHORIZED)
                return
            reply: dict[str, object]
            try:
                reply = {"data": answer(account, query, self.client_address[0])}
            except RefusedError as refusal:
                reply = {"errors": [{"message": str(refusal)}]}
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, format: str, *args: object) -> None:
            """SkyPilot polls every few seconds, which would bury the tests' output."""

    return ThreadingHTTPServer((host, port), Handler)


def _card(runpod_id: str) -> Card:
    if runpod_id not in CARD_OF:
        raise RefusedError(f"The stand-in has no {runpod_id}.")
    return CARD_OF[runpod_id]


def _user(account: Account) -> dict[str, object]:
    return {
        "id": "rehearsal",
        "pubKey": account.public_keys,
        "pods": [_pod(rental) for rental in account.pods()],
        "podTemplates": [],
        "networkVolumes": [],
    }


def _pod(rental: Rental) -> dict[str, object]:
    # SkyPilot takes the ssh address from the public port, and the node's own from a private one.
    ports = [
        {"ip": rental.address, "isIpPublic": public, "privatePort": port, "publicPort": port}
        for port, public in ((22, True), (8266, False))
    ]
    running = rental.end is None
    return {
        "id": rental.pod_id,
        "name": rental.name,
        "desiredStatus": "RUNNING" if running else "EXITED",
        "costPerHr": rental.usd_per_hour,
        "gpuCount": rental.gpu_count,
        "vcpuCount": min(os.cpu_count() or 1, 4),  # SkyPilot's Ray starts a worker for each
        "runtime": {"ports": ports} if running else None,
    }
