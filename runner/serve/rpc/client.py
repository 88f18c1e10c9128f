"""A command with `server=`. The server composes and runs it, and this shows what comes back."""

import json
import re
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import grpc
from grpc import StatusCode
from rich.table import Table

from runner.config import spelling
from runner.console.output import Output, cost_text, duration
from runner.console.recording import watch
from runner.console.stream import Stream
from runner.console.view import View, line_of
from runner.errors import InputError, SpotswarmError, require
from runner.events import Json
from runner.job import Job
from runner.search.spec import RUN_ID
from runner.serve.rpc import archive, protocol
from runner.serve.rpc.access import client_token, is_loopback
from runner.store.bundle import read_bundle
from runner.store.files import MANIFEST, Store
from runner.store.results import BUNDLE
from runner.workflow.records import FINAL, ID

_COMPOSED = ("run", "plan", "models", "costs")  # the tasks whose other keys go to the server
_TASKS: dict[str, tuple[str, ...]] = {  # the keys that each task reads here
    **dict.fromkeys(_COMPOSED, ()),
    "run": ("detach",),
    "status": ("run",),
    "logs": ("run", "after"),
    "cancel": ("run",),
    "fetch": ("run", "name", "refit"),
    "export": ("run", "name", "refit", "export"),
}
_OF_A_JOB = ("label", "state", "created", "cost_usd", "seq")
_CUT_OFF = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED)
_FAILURES = (*_CUT_OFF, StatusCode.INTERNAL, StatusCode.UNKNOWN, StatusCode.RESOURCE_EXHAUSTED)
_PATIENCE_SECONDS = 600  # with a server that has gone away in the middle of a job
_OPTIONS = {
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.max_reconnect_backoff_ms": 2000,
    "grpc.max_receive_message_length": 2**26,
}


def execute(words: Sequence[str], groups: spelling.Groups, multirun: bool, out: Output) -> None:
    if words[0].lower() in groups["task"]:
        words = [f"task={words[0]}", *words[1:]]
    for word in (word for word in words if "=" not in word):
        raise spelling.stray_word(word, groups)
    sent = dict(word.split("=", 1) for word in words)
    task = spelling.option("task", sent.pop("task", "run"), groups["task"])
    require(task in _TASKS, "task", task, f"one of {', '.join(_TASKS)}, with server=")
    keys = ("server", "serve.tls_cert", "output", *_TASKS[task])
    own = {key: sent.pop(key) for key in keys if key in sent}
    mode: Any = own.get("output", "text").lower()
    require(mode in ("text", "json", "events"), "output", mode, "text, json or events")
    out.mode = mode
    for key in () if task in _COMPOSED else sent:
        takes = ", ".join(_TASKS[task])
        raise InputError(f"With server=, task={task} takes only {takes}: no {key}.")
    if multirun and task not in ("run", "plan"):
        raise InputError(f"With server=, task={task} takes no --multirun.")
    overrides = [f"{key}={value}" for key, value in sent.items()]
    with _connected(own["server"], own.get("serve.tls_cert")) as call:
        client = _Client(call, own, out)
        if task == "run":
            client.run(overrides, multirun)
        elif task in _COMPOSED:
            sweep = {"multirun": True} if multirun else {}
            _print(call(task.title(), overrides=[*overrides, f"output={mode}"], **sweep), out)
        else:
            getattr(client, task)()
    if out.stream:
        out.stream.end(0, "done")


@contextmanager
def _connected(address: str, cert: str | None) -> Iterator[Callable[..., Any]]:
    """Gives the function that calls a method. It uses TLS, unless the server is on this machine
    and no certificate is named."""
    is_address = re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+]):\d{1,5}", address) is not None
    require(is_address, "server", address, "host:port, such as 127.0.0.1:9478")
    host, file = address.rpartition(":")[0], None if cert is None else Path(cert).expanduser()
    here, token = is_loopback(host), client_token(host)
    options = [*_OPTIONS.items(), ("grpc.enable_http_proxy", int(not here))]
    if here and not file:
        channel = grpc.insecure_channel(f"dns:///{address}", options)
    else:
        rule = "the PEM file of the certificate to trust"
        require(not file or file.is_file(), "serve.tls_cert", cert, rule)
        trusted = grpc.ssl_channel_credentials(file.read_bytes() if file else None)
        channel = grpc.secure_channel(f"dns:///{address}", trusted, options)
    try:
        with channel:
            yield partial(protocol.call, channel, token)
    except grpc.RpcError as error:
        text = str(error.details())
        if error.code() in _CUT_OFF:
            text = (
                f"The server at {address} cannot answer: {text}\nCheck that task=serve runs there. "
                "If it has a certificate of its own making, name that with serve.tls_cert."
            )
        raise (SpotswarmError if error.code() in _FAILURES else InputError)(text) from None


def _print(reply: Any, out: Output) -> None:
    if out.mode == "events":
        for line in reply.printed.stdout.splitlines():
            View(out).show(json.loads(line))
    else:
        sys.stderr.write(reply.printed.stderr)
        sys.stdout.write(reply.printed.stdout)


class _Client:
    def __init__(self, call: Callable[..., Any], own: dict[str, str], out: Output) -> None:
        self._call, self._own, self._out = call, own, out
        self._plan_is_shown = False

    def run(self, overrides: list[str], multirun: bool) -> None:
        detach = self._is_true("detach")
        # The server's own approve=true is no reason to spare this user the question.
        overrides = ["approve=false", *overrides]
        request = {"multirun": multirun, "request_id": secrets.token_hex(16), "attach": True}
        try:
            job = self._call("Submit", overrides=overrides, **request)
        except grpc.RpcError as error:
            if error.code() != StatusCode.FAILED_PRECONDITION:
                raise
            plan = self._call("Plan", overrides=[*overrides, "output=events"], multirun=multirun)
            usd = self._approved_usd(plan)
            job = self._call("Submit", overrides=overrides, **request, approved_usd=usd)
        if detach:
            self._record({"job": job.job_id, "detached": True})
            self._out.write(f"{job.job_id} is {job.state}. {self._how_to_return(job.job_id)}")
        else:
            self._out.note(f"{job.job_id} is {job.state} at {self._own['server']}.")
            self._watch(job.job_id, self._delivered(job.job_id))

    def status(self) -> None:
        table = Table("job", "", "state", "runs", "cost", box=None, pad_edge=False)
        for job in self._jobs():
            fields = {key: getattr(job, key) for key in _OF_A_JOB}
            fields |= {"run_ids": [*job.run_ids], "launches": [*job.launches]}
            exit_code = job.exit_code if job.state in FINAL else None
            self._record({"job": job.job_id, **fields, "exit_code": exit_code})
            cells = (job.label, job.state, " ".join(job.run_ids), cost_text(job.cost_usd))
            table.add_row(job.job_id, *cells)
        self._out.show(table if table.rows else "The server has no jobs.")

    def logs(self) -> None:
        """The log so far or, with output=events, the events until the job ends."""
        after = self._own.get("after", "0")
        require(after.isdecimal(), "after", after, "0 or more")
        job = self._latest()
        events = self._events(job.job_id)
        if self._out.mode == "events":
            return self._watch(job.job_id, events, int(after))
        so_far = [*islice(events, job.seq)]
        text = "\n".join(filter(None, map(line_of, so_far[int(after) :])))
        self._record({"job": job.job_id, "log": text})
        self._out.write(text)

    def cancel(self) -> None:
        jobs = self._jobs()
        unfinished = [job for job in jobs if job.state not in FINAL]
        if not unfinished and "run" not in self._own:
            return self._out.note("The server has no unfinished job.")
        if len(unfinished) > 1:
            ids = ", ".join(job.job_id for job in unfinished[:10])
            raise InputError(f"Say which, with run=: {ids}.")
        before = (unfinished or jobs)[-1]
        job = self._call("Cancel", job_id=before.job_id)
        *events, ended = self._events(job.job_id)
        news = [e for e in events[before.seq :] if e["event"] == "warning" and "origin" not in e]
        for text in dict.fromkeys([*(event["text"] for event in news), *job.warnings]):
            self._out.warn(text)
        self._record({"job": job.job_id, **{key: ended[key] for key in ("state", "cost_usd")}})
        verb = "was already" if before.state in FINAL else "is"
        cost = f"It cost about ${ended['cost_usd']:.4f}."
        self._out.show(f"{job.job_id} {verb} {ended['state']}. {cost}")

    def fetch(self) -> None:
        if "name" not in self._own and not RUN_ID.fullmatch(self._own.get("run", "")):
            job_id = self._latest().job_id
            return self._watch(job_id, self._delivered(job_id))
        folder = self._bring_bundle(**self._model())
        self._record({"run_id": folder.parent.name, "bundle": str(folder)})
        self._out.write(f"Bundle   {folder}")

    def export(self) -> None:
        folder = Path(self._own.get("export", Job.export)).expanduser().absolute()
        if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
            raise InputError(f"{folder} exists already. Name a new folder with export=.")
        run_id, chunks = self._download(**self._model(), export=True)
        with _unpacked(chunks, folder.parent) as draft:
            draft.rename(folder)
        onnx = str(folder / "model.onnx")
        self._record({"run_id": run_id, "export": str(folder), "onnx": onnx})
        self._out.write(f"Export   {folder}")

    def _record(self, fields: Json) -> None:
        if self._out.mode == "events" and not self._out.stream:
            self._out.stream = Stream(View(self._out).show)
        self._out.record(fields)

    def _is_true(self, key: str) -> bool:
        value = self._own.get(key, "false").lower()
        require(value in ("true", "false"), key, value, "true or false")
        return value == "true"

    def _jobs(self) -> list[Any]:
        """The server's jobs, or those that `run` names by their id, a run's or a launch's."""
        jobs, run = list(self._call("List").jobs), self._own.get("run")
        named = [job for job in jobs if run in (None, job.job_id, *job.run_ids, *job.launches)]
        if run is not None and not named:
            raise InputError(f"The server has no job of {run}. task=status lists its jobs.")
        return named

    def _latest(self) -> Any:
        if not (jobs := self._jobs()):
            raise InputError("The server has no jobs.")
        return jobs[-1]

    def _model(self) -> Json:
        if ("run" in self._own) == ("name" in self._own):
            raise InputError("Say which model, with either run=<id> or name=<promoted name>.")
        named = self._own.get("run", self._own.get("name", ""))
        field = "name" if "name" in self._own else "job_id" if ID.fullmatch(named) else "run_id"
        return {field: named, "refit": self._is_true("refit")}

    def _how_to_return(self, job_id: str) -> str:
        keys = ("server", "serve.tls_cert")
        words = " ".join(f"{key}={self._own[key]}" for key in keys if key in self._own)
        return (
            f"It goes on at the server.\nTo follow it and get its model: spotswarm task=fetch "
            f"run={job_id} {words}\nTo end it: spotswarm task=cancel run={job_id} {words}"
        )

    def _approved_usd(self, reply: Any) -> float:
        """Show the plan and ask its question. The job then rents for no more than that."""
        events = [*map(json.loads, reply.printed.stdout.splitlines())]
        for event in events if self._out.mode != "events" else ():  # those are the job's alone
            if event["event"] in ("planned", "warning"):
                self._plan_is_shown |= event["event"] == "planned"
                View(self._out).show(event)
        plans = (event["plan"] for event in events if event["event"] == "planned")
        # With $0 there is nothing to ask, and the job itself says what stands in its way.
        usd = max([0.0, *(plan["worst_case_usd"] for plan in plans if plan["fits_budget"])])
        if usd and not (answer := self._out.confirm(f"Rent, for at most ${usd:.2f}?")):
            fix = " There is no terminal to ask on. Add approve=true." * (answer is None)
            raise InputError(f"Nothing was rented.{fix}")
        return float(usd)

    def _watch(self, job_id: str, events: Iterator[Json], after: int = 0) -> None:
        watch(events, self._out, after, job_id, self._how_to_return(job_id))

    def _delivered(self, job_id: str) -> Iterator[Json]:
        """A job's events as this user is to see them, each result with its bundles brought here."""
        out, began = self._out, None
        for event in self._events(job_id):
            began, record = began or event["at"], event.get("record", {})
            if "bundle" in record:
                record["bundle"] = str(self._bring_bundle(run_id=record["run_id"]))
            if refit := record.get("refit"):
                refit["bundle"] = str(self._bring_bundle(run_id=record["run_id"], refit=True))
            for holder in (event, record) if out.mode == "text" else ():
                there = filter(holder.get, ("report", "onnx"))
                holder |= {key: f"{holder[key]} (on the server)" for key in there}
            if event["event"] == "ended" and out.mode != "events":
                took = f"{duration(event['at'] - began)} and {cost_text(event['cost_usd'])}"
                out.note(f"{job_id} is {event['state']}, after {took}.")
            if event["event"] == "planned" and self._plan_is_shown:
                self._plan_is_shown = False
            else:
                yield event

    def _events(self, job_id: str) -> Iterator[Json]:
        """Each event once, across restarts of the server."""
        after, lost_at = 0, None
        while True:
            try:
                for message in self._call("Watch", job_id=job_id, after=after):
                    after, lost_at = message.seq, None
                    yield json.loads(message.json)
                return
            except grpc.RpcError as error:
                if lost_at is None and error.code() in _CUT_OFF:
                    lost_at = time.monotonic()
                    self._out.note("The server has gone away. Waiting for it.")
                if lost_at is None or time.monotonic() > lost_at + _PATIENCE_SECONDS:
                    self._out.note(self._how_to_return(job_id))
                    raise
                time.sleep(1)

    def _download(self, **request: Any) -> tuple[str, Iterator[bytes]]:
        stream = self._call("Download", **request)
        first = next(stream)
        require(bool(RUN_ID.fullmatch(first.run_id)), "run_id", first.run_id, "a run's id")
        return first.run_id, chain([first.data], (chunk.data for chunk in stream))

    def _bring_bundle(self, **request: Any) -> Path:
        """Put a verified bundle under runs/. If another is in its place, it goes beside that."""
        run_id, chunks = self._download(**request)
        run = Path(Job.store, run_id).absolute()
        with _unpacked(chunks, run) as draft:
            files = read_bundle(Store.at(draft))
            name = "refit" if "refit" in json.loads(files["provenance.json"]) else BUNDLE
            for folder in (run / (name + f"-{n}" * (n > 1)) for n in count(1)):
                if not folder.exists():
                    return draft.rename(folder)
                if _is_copy(folder, draft):
                    break
        return folder


def _is_copy(folder: Path, bundle: Path) -> bool:
    try:
        same = (folder / MANIFEST).read_bytes() == (bundle / MANIFEST).read_bytes()
        return same and bool(read_bundle(Store.at(folder)))
    except (OSError, InputError):
        return False


@contextmanager
def _unpacked(chunks: Iterator[bytes], parent: Path) -> Iterator[Path]:
    """A hidden folder in `parent` with the download, to be renamed within the block."""
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, prefix=".download-") as scratch:
            (draft := Path(scratch, "files")).mkdir()
            archive.unpack(chunks, draft)
            yield draft
    except OSError as error:
        raise InputError(f"The download cannot be saved in {parent}: {error}") from None
