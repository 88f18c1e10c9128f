"""The programs that this machine knows: each state of a source, and the commands that go with it.

A bundle holds no code, since it may come from someone else's machine. It has the key of an entry
here, which only this machine writes. So last week's model predicts with last week's source.
"""

import json
import logging
import re
from dataclasses import asdict, replace
from pathlib import Path

from runner.errors import InputError
from runner.job import Job
from runner.kinds.program.source import Source
from runner.ledger.home import home
from runner.space import Point
from runner.store.files import Store, sha256, to_json
from runner.train.spec import ModelSpec
from runner.wording import listed

_DECIDING = ("command", "predict", "build", "score", "maximize", "outputs", "files_sha256")
log = logging.getLogger(__name__)


def folder() -> Path:
    (path := home() / "programs").mkdir(0o700, parents=True, exist_ok=True)  # it may hold secrets
    return path


def add(job: Job) -> ModelSpec:
    """Keep the job's program as it is now, and return its model with the source's checksum."""
    model, library = job.model, Store.at(folder())
    if model.is_staged:
        return model
    if _archive_name(model) not in library.list():
        (source := Source.of(job)).require_named_files()
        archive, checksums = source.pack()
        model = replace(model, files_sha256=sha256(to_json(checksums)))
        library.write(_archive_name(model), archive)
        _tell_changes(library, model, checksums)
    entry = {"job": Job(model).to_dict(), "texts": _texts(job)}
    library.write(f"{key_of(replace(job, model=model))}.json", to_json(entry))
    return model


def key_of(job: Job) -> str:
    fields = asdict(job.model)
    return sha256(to_json([[fields[name] for name in _DECIDING], _texts(job)]))


def source_of(model: ModelSpec) -> bytes:
    if model.is_staged:
        return Path(f"{model.files_folder}.tar").read_bytes()
    if (archive := Store.at(folder()).read(_archive_name(model))) is None:
        raise _unknown(model.name)
    return archive


def find(key: str, name: str, params: Point) -> ModelSpec:
    """The program of a bundle, with that bundle's settings."""
    data = re.fullmatch("[0-9a-f]{64}", key) and Store.at(folder()).read(f"{key}.json")
    if not data:
        raise _unknown(name)
    entry = json.loads(data)
    for setting, value in params.items():  # they become arguments, so no stranger's text may pass
        if not isinstance(value, int | float) and value not in entry["texts"]:
            raise InputError(f"This bundle has a value of {setting} that its search never had.")
    return replace(Job.from_dict(entry["job"]).model, params=params, space={}, limits={})


def _tell_changes(library: Store, model: ModelSpec, checksums: dict[str, str]) -> None:
    """A stray file in the project starts a new run too, and its user should see which it was."""
    name = f"latest-{sha256(to_json([model.files_folder, model.name]))[:16]}.json"
    before = json.loads(library.read(name) or to_json(checksums))
    if changed := sorted({file for file, _ in before.items() ^ checksums.items()}):
        files = listed(changed, longest=200)
        log.info(f"This is another run of {model.name}, since its source has changed in {files}.")
    library.write(name, to_json(checksums))


def _archive_name(model: ModelSpec) -> str:
    """An archive also has the folders of the outputs, empty, which a program may expect."""
    return f"{sha256(to_json([model.files_sha256, model.outputs]))}.tar"


def _texts(job: Job) -> list[str]:
    """Every text that a setting can have."""
    values = [value for point in (job.model.params, *job.search.points) for value in point.values()]
    values += [choice for each in job.model.space.values() for choice in each.choices or ()]
    return sorted({value for value in values if isinstance(value, str)})


def _unknown(name: str) -> InputError:
    return InputError(
        f"This machine does not have the source that trained this {name}, and a bundle never holds "
        "code. Check out that version of the project, and add the --config-dir, and the model and "
        "dataset keys, that trained it."
    )
