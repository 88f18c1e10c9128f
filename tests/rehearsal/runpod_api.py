"""The part of RunPod's APIs that SkyPilot uses, answered from an `Account`."""

import json
import os
import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from tests.rehearsal.account import Account, RefusedError, Rental, Volume
from tests.rehearsal.catalog import CARDS, Card

API_KEY = "rehearsal-key"
VOLUMES = "/v1/networkvolumes"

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
            volume = (arguments.get("networkVolumeId"), arguments.get("volumeMountPath"))
            rental = account.rent(name, card, count, spot, arguments["dockerArgs"], *volume)
            return {operation: _pod(rental)}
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


def answer_rest(account: Account, method: str, path: str, body: dict[str, Any]) -> object:
    """Network volumes, which RunPod serves by REST."""
    if (method, path) == ("GET", VOLUMES):
        return [_volume(volume) for volume in account.volumes()]
    if (method, path) == ("POST", VOLUMES):
        return _volume(account.create_volume(body["name"], body["dataCenterId"], body["size"]))
    if method == "DELETE":
        return account.delete_volume(path.removeprefix(f"{VOLUMES}/"))
    raise RefusedError(f"The stand-in does not know {method} {path}.")


def server(account: Account, host: str, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self) -> None:
            """SkyPilot's test of whether it is online."""
            self.send_response(HTTPStatus.OK)
            self.end_headers()

        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            if self.headers["Authorization"] != f"Bearer {API_KEY}":
                self.send_error(HTTPStatus.UNAUTHORIZED)
                return
            is_rest, status = self.path.startswith(VOLUMES), HTTPStatus.OK
            try:
                if is_rest:
                    reply = answer_rest(account, self.command, self.path, body)
                else:
                    reply = {"data": answer(account, body["query"], self.client_address[0])}
            except RefusedError as refusal:
                reply = {"errors": [{"message": str(refusal)}]}
                status = HTTPStatus.BAD_REQUEST if is_rest else status
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def do_GET(self) -> None:
            self.do_POST()

        def do_DELETE(self) -> None:
            self.do_POST()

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
        "networkVolumes": [_volume(volume) for volume in account.volumes()],
    }


def _volume(volume: Volume) -> dict[str, object]:
    return {"id": volume.id, "name": volume.name, "dataCenterId": volume.zone, "size": volume.size}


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
        "networkVolumeId": rental.volume,
        "gpuCount": rental.gpu_count,
        "vcpuCount": min(os.cpu_count() or 1, 4),  # SkyPilot's Ray starts a worker for each
        "runtime": {"ports": ports} if running else None,
    }
