"""task=doctor: check what renting needs, and name the fix for each thing that is wrong."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich.table import Table

from runner.cloud.cards import cards_here
from runner.cloud.controller import SETTING, config_file, controller_state
from runner.cloud.keys import bucket_secrets
from runner.cloud.market import allowed_providers
from runner.cloud.providers import PROVIDERS
from runner.credentials import hide
from runner.errors import InputError, SpotswarmError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.store.files import Store
from runner.tasks.launch import require_writable
from runner.tasks.output import Output
from runner.tasks.secret_checks import Check, secret_checks

_STYLES = {"ok": "green", "absent": "dim", "old": "yellow", "broken": "red"}


def execute(jobs: Sequence[Job], out: Output) -> None:
    job = jobs[0]
    checks = [_gpu(), *_programs(), _store(job), _ledger(), *secret_checks()]
    checks += [_controller(), *_providers(job)]
    table = Table.grid(padding=(0, 2))
    for check in checks:
        table.add_row(check.name, check.state, hide(check.text), style=_STYLES[check.state])
    out.show(table)
    out.record({"checks": [asdict(check) for check in checks]})
    if broken := [check.name for check in checks if check.state == "broken"]:
        raise InputError(f"These need a fix: {', '.join(broken)}.")


def _gpu() -> Check:
    cards = cards_here()
    if not cards:
        return Check(
            "gpu", "absent", "nvidia-smi lists no card. If there is one, install its driver."
        )
    import torch  # it takes seconds

    names = ", ".join(f"{title} ({gigabytes:.0f} GB)" for title, gigabytes in cards)
    if torch.cuda.is_available():
        return Check("gpu", "ok", names)
    fix = "Install a build of torch that suits the driver; until then, runs here use the CPU."
    return Check("gpu", "absent", f"torch {torch.__version__} cannot use {names}. {fix}")


def _programs() -> Iterator[Check]:
    for program, package in (("rsync", "rsync"), ("ssh", "openssh-client")):
        if path := shutil.which(program):
            yield Check(program, "ok", path)
        else:
            yield Check(program, "broken", f"SkyPilot needs it. Install the package {package}.")


def _store(job: Job) -> Check:
    store = Store.at(job.store)
    try:
        require_writable(store)
        bucket_secrets(job.store)
    except SpotswarmError as error:
        return Check("store", "broken", str(error))
    hint = (
        "" if store.remote else " With store=s3://BUCKET, this computer can sleep at any provider."
    )
    return Check("store", "ok", f"{store.root} can be written.{hint}")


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
        if obstacle := PROVIDERS[name].refusal or (step and f"To set it up, {step}"):
            yield Check(name, "broken" if name == job.provider.name else "absent", obstacle)
        else:
            yield _credentials(name)


def _credentials(name: str) -> Check:
    from runner.cloud import skypilot  # it takes seconds

    provider = PROVIDERS[name]
    try:
        skypilot.refresh_catalog(provider.cloud)
        fault = skypilot.credentials_fault(provider.cloud)
    except SpotswarmError as error:
        return Check(name, "broken", str(error))
    if fault:
        return Check(name, "broken", f"{fault}\nFor a new key, {provider.sign_in}")
    return Check(name, "ok", "Its credentials work.")
