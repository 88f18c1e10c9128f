"""The part of RunPod's GraphQL API that SkyPilot's own driver uses. We never call it ourselves."""

import json
import re
import shlex

from tests.rehearsal.account import Account, RefusedError, Rental
from tests.rehearsal.market import GPU_TYPES

POD_ENV = {"RUNPOD_POD_ID": "{id}", "RUNPOD_API_KEY": "{key}"}
STRING = r'"(?:[^"\\]|\\.)*"'
KINDS = {kind.id: kind for kind in GPU_TYPES}


def answer(account: Account, query: str):
    try:
        return {"data": _data(account, query)}
    except RefusedError as refusal:
        return {"errors": [{"message": str(refusal)}]}


def _data(account: Account, query: str):
    """Its clients write every argument inline, so patterns will do."""
    words = set(re.findall(r"\w+", re.sub(STRING, "", query)))
    given = {key: json.loads(value) for key, value in re.findall(rf"(\w+): ({STRING}|\d+)", query)}
    if "podRentInterruptable" in words:
        raise RefusedError(400, "Spot pods are no longer offered.")
    if "podFindAndDeployOnDemand" in words:
        kind, count = KINDS[given["gpuTypeId"]], given["gpuCount"]
        wanted = Rental(
            "runpod", given["name"], kind.id, count, False, kind.secure * count, "graphql"
        )
        rental = account.rent(wanted, shlex.split(given["dockerArgs"]), POD_ENV)
        return {"podFindAndDeployOnDemand": _pod(rental)}
    if "podTerminate" in words:
        return {"podTerminate": account.terminate(given["podId"])}
    if "updateUserSettings" in words:
        account.public_keys = given["pubKey"]
        return {"updateUserSettings": _user(account)}
    if "gpuTypes" in words:
        kinds = [KINDS[given["id"]]] if "id" in given else GPU_TYPES
        return {"gpuTypes": [{"id": kind.id, "memoryInGb": kind.memory_gb} for kind in kinds]}
    if "myself" in words:
        return {"myself": _user(account)}
    raise RefusedError(400, f"The stand-in does not know: {' '.join(query.split())}")


def _user(account: Account):
    pods = [_pod(rental) for rental in account.pods("runpod")]
    return {"id": "rehearsal", "pubKey": account.public_keys, "pods": pods, "podTemplates": []}


def _pod(rental: Rental):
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
        "vcpuCount": 2,  # SkyPilot's Ray starts a worker for each
        "runtime": {"ports": ports} if running else None,
    }
