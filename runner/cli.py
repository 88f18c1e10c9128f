"""The command line: it turns arguments into frozen jobs, and hands them to a file in `tasks/`."""

import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise

import yaml

from runner import credentials
from runner.config import schema, spelling
from runner.config.composer import Composer
from runner.config.usage import option_parser, usage
from runner.console.output import Output
from runner.console.recording import streaming
from runner.errors import InputError, SpotswarmError
from runner.job import Job
from runner.signals import stop_at_once
from runner.store import cipher
from runner.version import __version__

_OWN_STREAM = ("run", "logs")  # the tasks whose events are those of a recorded job


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    argv = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # an ASCII terminal, or a name that is no UTF-8
            stream.reconfigure(errors="backslashreplace")
    out = Output()
    for mode in ("json", "events"):  # for a command that ends before its jobs are composed
        out.mode = mode if f"output={mode}" in argv else out.mode
    try:
        with stop_at_once():
            _answer(argv, out)
    except SpotswarmError as error:
        out.fail(error)
    except KeyboardInterrupt:
        with suppress(BrokenPipeError):  # `close` meets it again
            out.interrupt()
    except BrokenPipeError:
        _drop_output()
    except OSError as error:  # from a scratch file, since the store explains its own errors
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) and "temporary dir" not in str(error):
            raise
        fix = "Free some in the temporary folder, or name another in TMPDIR."
        text = f"There is no room for a file: {error}\n{fix} Then repeat the command."
        out.fail(SpotswarmError(text))
    try:
        out.close()
        sys.stdout.flush()
    except BrokenPipeError:  # Ctrl-C ends a pipe's reader too
        _drop_output()
    return out.exit_code


def _drop_output() -> None:
    """The reader has all that it wants, as with `| head`. Python would complain again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _answer(argv: list[str], out: Output) -> None:
    for word in argv:
        if (shown := os.fsencode(word).decode(errors="replace")) != word:
            raise InputError(
                f"{shown} is not UTF-8 text. Rename the file, or put * in place of that character."
            )
    if "_ARGCOMPLETE" in os.environ:  # the tab key was pressed
        from runner.config.completion import Finder

        Finder()(option_parser(), always_complete_options=False)
    args, unknown = option_parser().parse_known_intermixed_args(argv)
    composer = Composer(args.config_dir)
    server = dict(word.partition("=")[::2] for word in args.overrides).get("server")
    if args.help or args.version or args.cfg or args.shell_completion:
        out.mode = "text"
    if args.help or args.overrides == ["help"]:
        out.write(usage(composer.files))
    elif unknown:
        following = dict(pairwise(argv)).get(unknown[0])
        raise spelling.stray_flag(unknown[0], following, composer.files.keys())
    elif args.version:
        out.write(f"spotswarm {__version__}")
    elif args.shell_completion:
        from runner.config.completion import script

        out.write(script(args.overrides))
    elif args.cfg:
        jobs = checked_jobs(composer, args.overrides, args.multirun)
        out.write("---\n".join(map(_as_yaml, jobs)).rstrip())
    elif server not in (None, "null"):
        from runner.serve.rpc import client  # gRPC is slow to import

        if args.config_dir:
            raise InputError("The server composes the job, so --config-dir belongs in its command.")
        credentials.load()
        client.execute(args.overrides, composer.files.groups, args.multirun, out)
    else:
        _execute(checked_jobs(composer, args.overrides, args.multirun), out)


def checked_jobs(composer: Composer, overrides: Sequence[str], multirun: bool) -> list[Job]:
    """Load the secrets and compose a command's jobs, refusing a config that holds a secret."""
    # Read when torch loads, also in our children. Threads that spin collapse on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    credentials.load()
    jobs = composer.jobs(overrides, multirun)
    for job in jobs:
        credentials.refuse_secrets(job.to_dict())
        cipher.require_key(job.encrypt)
    return jobs


def _execute(jobs: list[Job], out: Output) -> None:
    """Hand the jobs to their task."""
    out.mode = jobs[0].output
    if len({(job.task, job.output) for job in jobs}) > 1:
        raise InputError("One command has one task and one output. Run the others on their own.")
    if any(job.server for job in jobs):
        raise InputError("A YAML file cannot name a server. Type server=host:port in the command.")
    name = jobs[0].task.name
    module = f"runner.tasks.{name}"
    task = import_module(module) if name.isidentifier() and find_spec(module) else None
    if task is None or not hasattr(task, "execute"):
        raise InputError(f"There is no task named {name}. See --help for the tasks.")
    if name not in _OWN_STREAM and jobs[0].after is not None:
        raise InputError(f"task={name} takes no after=. Use it with task=logs.")
    is_streamed = out.mode == "events" and name not in _OWN_STREAM
    with out.capturing(), streaming(jobs, out) if is_streamed else nullcontext():
        task.execute(jobs, out)


def _as_yaml(job: Job) -> str:
    values = job.to_dict()
    del values["origin"]
    model = values["model"]
    for key in schema.FILLED_IN_MODEL:
        del model[key]
    for dimensions in (model["space"], model["limits"]):
        for name, fields in dimensions.items():
            dimensions[name] = {k: v for k, v in fields.items() if v is not None and v is not False}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
