"""task=doctor: check what renting needs, and name the fix for each thing that is wrong."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from rich.table import Table

from runner import credentials
from runner.cloud.backends.skypilot.controller import SETTING, config_file, controller_state
from runner.cloud.checks import check_provider
from runner.cloud.keys import bucket_secrets
from runner.cloud.pricing.cards import cards_here
from runner.cloud.pricing.offers import allowed_providers
from runner.cloud.providers import PROVIDERS, SKY_PROVIDERS, set_up
from runner.console import notify
from runner.console.output import Output
from runner.credentials import MACHINE_KEY, redact
from runner.errors import InputError, SpotswarmError
from runner.hardware import driver_awaits_restart
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.renting.launch import require_writable
from runner.store import cipher
from runner.store.files import Store

_STYLES = {"ok": "green", "absent": "dim", "old": "yellow", "broken": "red"}
_OLDEST_DAYS = 90
State = Literal["ok", "absent", "old", "broken"]  # what is absent is optional


@dataclass(frozen=True)
class Check:
    name: str
    state: State
    text: str


def execute(jobs: Sequence[Job], out: Output) -> None:
    job = jobs[0]
    uses_skypilot = allowed_providers(job.provider)[0] in SKY_PROVIDERS
    checks = [_gpu(), *(_programs() if uses_skypilot else ()), _store(job), _ledger()]
    checks += [*secret_checks(), *([_controller()] if uses_skypilot else ()), *_providers(job)]
    table = Table.grid(padding=(0, 2))
    for check in checks:
        table.add_row(check.name, check.state, redact(check.text), style=_STYLES[check.state])
    out.show(table)
    out.record({"checks": [asdict(check) for check in checks]})
    if broken := [check.name for check in checks if check.state == "broken"]:
        raise InputError(f"These need a fix: {', '.join(broken)}.")


def _gpu() -> Check:
    cards = cards_here()
    if not cards and not driver_awaits_restart():
        return Check(
            "gpu", "absent", "nvidia-smi lists no card. If there is one, install its driver."
        )
    import torch  # it takes seconds

    from runner.train.unusable_card import is_hidden, why_unusable

    names = ", ".join(f"{title} ({gigabytes:.0f} GB)" for title, gigabytes in cards)
    if is_hidden():
        return Check("gpu", "absent", "CUDA_VISIBLE_DEVICES hides it, so runs here use the CPU.")
    if fault := why_unusable():
        return Check("gpu", "broken", fault)
    if not torch.cuda.is_available():
        fault = f"nvidia-smi lists {names}, but torch and NVML find no card. Reinstall the driver."
        return Check("gpu", "broken", fault)
    return Check("gpu", "ok", names)


def _programs() -> Iterator[Check]:
    for program, package in (("rsync", "rsync"), ("ssh", "openssh-client")):
        if path := shutil.which(program):
            yield Check(program, "ok", path)
        else:
            yield Check(program, "broken", f"SkyPilot needs it. Install the package {package}.")


def _store(job: Job) -> Check:
    store = Store.at(job.store)
    more = " With store=s3://BUCKET, you can rent at any provider." * (not store.remote)
    try:
        require_writable(store)
        if store.remote and (job.provider.host or {*set_up()} & {*SKY_PROVIDERS}):
            set_aside = MACHINE_KEY in bucket_secrets(job.store, job.budget.hours)
            key = f"the key in {MACHINE_KEY}, which does not expire" if set_aside else "minted keys"
            more = f" Machines get {key}."
    except SpotswarmError as error:
        return Check("store", "broken", str(error))
    return Check("store", "ok", f"{store.root} can be written.{more}")


def _ledger() -> Check:
    try:
        return Check("ledger", "ok", Ledger().where)
    except SpotswarmError as error:
        return Check("ledger", "broken", str(error))


def _controller() -> Check:
    state = controller_state()
    if state == "on":
        return Check("controller", "ok", "SkyPilot's runs on this machine, for free.")
    if state == "unset":
        return Check("controller", "ok", "The first rental with a bucket sets up a free one here.")
    fix = f"set {SETTING} to true in {config_file()}, and run: sky api stop"
    return Check("controller", "absent", f"For detached runs to survive a preemption, {fix}")


def _providers(job: Job) -> Iterator[Check]:
    for name in allowed_providers(job.provider):
        step = PROVIDERS[name].lacks()
        if step:
            state: State = "broken" if name == job.provider.name else "absent"
            yield Check(name, state, f"To set it up, {step}")
            continue
        try:
            yield Check(
                name, "ok", check_provider(name, job.gpu, job.provider, job.store, job.image)
            )
        except SpotswarmError as error:
            yield Check(name, "broken", str(error))


def secret_checks() -> Iterator[Check]:
    """The checks of keys, Vault and notifications. They show no secret."""
    if key := cipher.newest_key_id():
        yield Check("encryption", "ok", f"On, under the key {key}.")
    else:
        yield Check("encryption", "absent", f"To switch it on, set {credentials.KEYS}.")
    yield _notifications()
    known = list(_key_files())
    if place := os.environ.get(credentials.VAULT):
        since = credentials.read_vault(history=True).since
        yield Check("vault", "ok", f"{place} holds {', '.join(sorted(since)) or 'nothing'}.")
        known += [(f"{n} in Vault", at) for n, at in since.items() if credentials.is_from_vault(n)]
    for what, written in known:
        if (days := (datetime.now(UTC) - written).days) > _OLDEST_DAYS:
            yield Check("key", "old", f"{what} has not changed for {days} days. Rotate it.")


def _notifications() -> Check:
    name, count = credentials.NOTIFY, len(credentials.listed(credentials.NOTIFY))
    if not count:
        return Check("notify", "absent", f"For messages, put apprise URLs in {name}.")
    if wrong := notify.unreadable():
        return Check("notify", "broken", f"Address {wrong[0]} of {name} is no URL of apprise's.")
    return Check("notify", "ok", f"Addresses in {name}: {count}.")


def _key_files() -> Iterator[tuple[str, datetime]]:
    """A key is at least as old as its file. One in the environment has no known age."""
    for provider in SKY_PROVIDERS.values():
        files = (Path(name).expanduser() for name in provider.keys)
        if file := next(filter(Path.is_file, files), None):
            yield f"{provider.title}'s {file}", datetime.fromtimestamp(file.stat().st_mtime, UTC)
