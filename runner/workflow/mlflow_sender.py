"""Sends the outbox that `tracking.py` fills to an MLflow server, through its REST API.

Usage: python mlflow_sender.py URI OUTBOX. It imports nothing of ours, so that it starts at once.
The server's own tags say what it has, so a kill at any moment leaves nothing there twice.
"""

import json
import os
import sys
import time
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

FAULT = "fault.txt"  # why the last try failed
_KEY, _CHECKSUM = "spotswarm.key", "spotswarm.checksum"
_ANSWER_SECONDS = 30
_BATCH = {"metrics": 800, "params": 100, "tags": 100}  # the most that one request may hold


class RefusedError(Exception):
    """The server has answered with an error."""


class Server:
    def __init__(self, uri: str) -> None:
        self._uri = uri

    def call(self, path: str, **body: Any) -> Any:
        from urllib.error import HTTPError  # every run loads this file, and few need HTTP
        from urllib.request import Request, urlopen

        data, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
        request = Request(f"{self._uri}/api/2.0/mlflow/{path}", data, headers)
        if authorization := _authorization():
            request.add_unredirected_header("Authorization", authorization)
        try:
            with urlopen(request, timeout=_ANSWER_SECONDS) as answer:
                return json.load(answer)
        except HTTPError as error:
            said = " ".join(error.read().decode(errors="replace").split())[:300]
            raise RefusedError(f"HTTP {error.code}, {said or error.reason}") from None

    def send(self, record: Mapping[str, Any]) -> None:
        """Create or update a run and its trials. What the user has deleted stays deleted."""
        experiment, key, entry = self._experiment(record), record["key"], record["run"]
        found = self._runs(experiment, f"tags.`{_KEY}` = '{key}'", "ALL")
        run = found[0] if found else self._create(experiment, entry, {_KEY: key})
        if run["info"]["lifecycle_stage"] == "deleted" or _is_whole(run, entry):
            return
        parent = run["info"]["run_id"]
        wanted = {trial["checksum"]: trial for trial in record["trials"]}
        for child in self._runs(experiment, f"tags.`mlflow.parentRunId` = '{parent}'"):
            if (own := _tag(child, _KEY)) in wanted:
                self._fill(child, wanted.pop(own))
            elif own:  # the trial has been trained again since
                self.call("runs/delete", run_id=child["info"]["run_id"])
        for own, trial in wanted.items():
            tags = {_KEY: own, "mlflow.parentRunId": parent}
            self._fill(self._create(experiment, trial, tags), trial)
        self._fill(run, entry)  # last, since its checksum vouches for the trials

    def _experiment(self, record: Mapping[str, Any]) -> str:
        name, ours = record["experiment"], "name LIKE 'spotswarm: %'"
        found = self.call("experiments/search", filter=ours, max_results=1000)
        same = [each for each in found.get("experiments", ()) if each["name"] == name]
        experiment = same[0] if same else self.call("experiments/create", name=name)
        return str(experiment["experiment_id"])

    def _runs(self, experiment: str, where: str, view: str = "ACTIVE_ONLY") -> list[Any]:
        query = {"experiment_ids": [experiment], "filter": where, "run_view_type": view}
        pages = [self.call("runs/search", **query)]
        while token := pages[-1].get("next_page_token"):
            pages.append(self.call("runs/search", **query, page_token=token))
        return [run for page in pages for run in page.get("runs", ())]

    def _create(self, experiment: str, entry: Mapping[str, Any], tags: Mapping[str, str]) -> Any:
        pairs = [{"key": key, "value": value} for key, value in tags.items()]
        own = {"run_name": entry["name"], "start_time": entry["start"], "tags": pairs}
        return self.call("runs/create", experiment_id=experiment, **own)["run"]

    def _fill(self, run: Any, entry: Mapping[str, Any]) -> None:
        """Log what the server's copy lacks, and then the checksum that says that it is whole."""
        if _is_whole(run, entry):
            return
        run_id, now = run["info"]["run_id"], round(1000 * time.time())
        latest = {each["key"]: each for each in run["data"].get("metrics", ())}
        fixed = {each["key"] for each in run["data"].get("params", ())}
        lacking = {
            "metrics": [m | {"timestamp": now} for m in entry["metrics"] if _is_new(m, latest)],
            "params": [each for each in entry["params"] if each["key"] not in fixed],
            "tags": entry["tags"],
        }
        while any(lacking.values()):
            batch = {kind: lacking[kind][:most] for kind, most in _BATCH.items()}
            lacking = {kind: lacking[kind][most:] for kind, most in _BATCH.items()}
            self.call("runs/log-batch", run_id=run_id, **batch)
        self.call("runs/update", run_id=run_id, status=entry["status"], end_time=entry["end"])
        self.call("runs/set-tag", run_id=run_id, key=_CHECKSUM, value=entry["checksum"])


def _authorization() -> str | None:
    """From the variables that MLflow's own client reads."""
    user, password, token = (
        os.environ.get(f"MLFLOW_TRACKING_{name}", "").strip()
        for name in ("USERNAME", "PASSWORD", "TOKEN")
    )
    if user and password:
        return "Basic " + b64encode(f"{user}:{password}".encode()).decode()
    return f"Bearer {token}" if token else None


def _tag(run: Any, key: str) -> str | None:
    return next((tag["value"] for tag in run["data"].get("tags", ()) if tag["key"] == key), None)


def _is_whole(run: Any, entry: Mapping[str, Any]) -> bool:
    return bool(_tag(run, _CHECKSUM) == entry["checksum"])


def _is_new(point: Mapping[str, Any], latest: Mapping[str, Any]) -> bool:
    """Whether a metric's point comes after the server's last one, or corrects that."""
    if (last := latest.get(point["key"])) is None:
        return True
    step = int(last.get("step", 0))
    return bool(point["step"] > step or (point["step"] == step and point["value"] != last["value"]))


def main(uri: str, outbox: Path) -> None:
    from filelock import FileLock, Timeout

    server, tried, fault = Server(uri), set[Path](), ""
    # A command that finds the lock taken leaves its runs to us, so look again after releasing it.
    while waiting := sorted({*outbox.glob("[0-9]*.json")} - tried):
        tried.update(waiting)
        try:
            lock = FileLock(outbox / "lock").acquire(timeout=0)
        except Timeout:
            return
        with lock:
            for file in (file for file in waiting if file.exists()):
                try:
                    server.send(json.loads(file.read_bytes()))
                    file.unlink(missing_ok=True)
                except Exception as error:  # whatever answers at that address may be no MLflow
                    fault = str(error) or type(error).__name__
                    (outbox / FAULT).write_text(fault)
                    if not isinstance(error, RefusedError):  # else it may take the other runs
                        return
                if not fault:
                    (outbox / FAULT).unlink(missing_ok=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
