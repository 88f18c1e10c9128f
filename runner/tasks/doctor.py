"""task=doctor: check what renting needs, and name the fix for each thing that is wrong."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from rich.table import Table

from runner import credentials
from runner.cloud.backends.skypilot.controller import SETTING, config_file, controller_state
from runner.cloud.checks import check_provider
from runner.cloud.keys import bucket_secrets
from runner.cloud.pricing.cards import cards_here
from runner.cloud.pricing.offers import allowed_providers
from runner.cloud.providers import PROVIDERS, SKY_PROVIDERS, set_up
from runner.console.announce import is_address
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


class Check(NamedTuple):
    name: str
    state: Literal["ok", "absent", "old", "broken"]  # an absent part is optional
    text: str


def execute(jobs: Sequence[Job], out: Output) -> None:
    checks = list(_checks(jobs[0]))
    table = Table.grid(padding=(0, 2))
    for check in checks:
        table.add_row(check.name, check.state, redact(check.text), style=_STYLES[check.state])
    out.show(table)
    out.record({"checks": [check._asdict() for check in checks]})
    if broken := [check.name for check in checks if check.state == "broken"]:
        raise InputError(f"These need a fix: {', '.join(broken)}.")


def _checks(job: Job) -> Iterator[Check]:
    providers = allowed_providers(job.provider)
    yield _gpu()
    if uses_skypilot := providers[0] in SKY_PROVIDERS:
        yield from (_program("rsync", "rsync"), _program("ssh", "openssh-client"))
    yield _tried("store", partial(_store, job, Store.at(job.store)))
    yield _tried("ledger", lambda: Ledger().where)
    yield from secret_checks()
    if uses_skypilot:
        yield _controller()
    yield from (_provider(name, job) for name in providers)


def _tried(name: str, check: Callable[[], str]) -> Check:
    """Run a check that either describes a working part or raises the fix."""
    try:
        return Check(name, "ok", check())
    except SpotswarmError as error:
        return Check(name, "broken", str(error))


def _gpu() -> Check:
    cards = cards_here()
    if not cards and not driver_awaits_restart():
        text = "nvidia-smi lists no card. If there is one, install its driver."
        return Check("gpu", "absent", text)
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


def _program(name: str, package: str) -> Check:
    if path := shutil.which(name):
        return Check(name, "ok", path)
    return Check(name, "broken", f"SkyPilot needs it. Install the package {package}.")


def _store(job: Job, store: Store) -> str:
    require_writable(store)
    more = " With store=s3://BUCKET, you can rent at any provider." * (not store.remote)
    if store.remote and (job.provider.host or {*set_up()} & {*SKY_PROVIDERS}):
        set_aside = MACHINE_KEY in bucket_secrets(job.store, job.budget.hours)
        key = f"the key in {MACHINE_KEY}, which does not expire" if set_aside else "minted keys"
        more = f" Machines get {key}."
    return f"{store.root} can be written.{more}"


def _controller() -> Check:
    state = controller_state()
    if state == "on":
        return Check("controller", "ok", "SkyPilot's runs on this machine, for free.")
    if state == "unset":
        return Check("controller", "ok", "The first rental with a bucket sets up a free one here.")
    fix = f"set {SETTING} to true in {config_file()}, and run: sky api stop"
    return Check("controller", "absent", f"For detached runs to survive a preemption, {fix}")


def _provider(name: str, job: Job) -> Check:
    if step := PROVIDERS[name].lacks():
        is_chosen = name == job.provider.name
        return Check(name, "broken" if is_chosen else "absent", f"To set it up, {step}")
    return _tried(name, partial(check_provider, name, job.gpu, job.provider, job.store, job.image))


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
    name = credentials.NOTIFY
    if not (addresses := credentials.listed(name)):
        return Check("notify", "absent", f"For messages, put apprise URLs in {name}.")
    if wrong := [n for n, address in enumerate(addresses, 1) if not is_address(address)]:
        return Check("notify", "broken", f"Address {wrong[0]} of {name} is no URL of apprise's.")
    return Check("notify", "ok", f"Addresses in {name}: {len(addresses)}.")


def _key_files() -> Iterator[tuple[str, datetime]]:
    """Each provider's key file, with when it was last changed."""
    for provider in SKY_PROVIDERS.values():
        files = (Path(name).expanduser() for name in provider.keys)
        if file := next(filter(Path.is_file, files), None):
            yield f"{provider.title}'s {file}", datetime.fromtimestamp(file.stat().st_mtime, UTC)
