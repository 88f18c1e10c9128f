"""The kinds of fault. Each raises Missed unless it has proof that it struck."""

import posixpath
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil

from runner.errors import DamagedError
from runner.ledger.ledger import Ledger
from runner.signals import STOP_SIGNALS
from tests.chaos.command import Lost
from tests.chaos.oracle import is_whole
from tests.chaos.victim import Missed

_STOP_SECONDS = 45  # beside three other scenarios. When Ray is struck too, it takes a minute.
_JUMPS = (45, 3600, 40 * 86_400)  # past a claim's lease; an hour; into another month


def kill_between_writes(victim, place, chance):
    ending = chance.random() < 0.15  # the bundle, the result and the report are few of the writes
    victim.advance(chance.randint(1, 8 if ending else 20), "bundle|result|report" * ending)
    victim.kill()


def kill_after_write(number, victim, place, chance):
    victim.begin_anew()
    victim.advance(number)
    victim.kill()
    victim.finish()


def kill_driver(victim, place, chance):
    victim.advance(chance.randint(1, 8))
    victim.command.release()
    time.sleep(chance.random() ** 3 / 20)
    victim.kill()


def signal_group(number, victim, place, chance):
    """As `timeout`, a closed terminal or Ctrl-C does. It must save, and soon exit with 130."""
    victim.advance(chance.randint(1, 8))
    victim.command.signal_group(number)
    began = time.monotonic()
    answer = victim.end(signalled=True)
    _proof(answer.code)
    if (seconds := time.monotonic() - began) > _STOP_SECONDS:
        raise Lost(f"It took {seconds:.0f} s to stop.")


def kill_group(victim, place, chance):
    victim.advance(chance.randint(1, 8))
    victim.command.signal_group(signal.SIGKILL)
    _proof(victim.end().code)


def kill_worker(victim, place, chance):
    victim.advance(chance.randint(1, 2))
    _kill_one(victim, chance, r"ray::ImplicitFunc\.train")
    victim.advance(2)


def kill_ray(program, victim, place, chance):
    victim.advance(chance.randint(1, 2))
    _kill_one(victim, chance, rf"\S*/{program}\b")
    _proof(victim.end(may_stop=True).code)


def full_disk(victim, place, chance):
    victim.advance(chance.randint(1, 12))
    _outage(victim, place.full(chance.choice((0, 1, 3))), "No space left on device")


def read_only_store(victim, place, chance):
    victim.advance(chance.randint(1, 12))
    _outage(victim, place.read_only(), "Read-only file system", again=chance.random() < 0.5)


def server_away(victim, place, chance):
    victim.advance(chance.randint(1, 12))
    _outage(victim, place.away(), "Could not connect")


def locked_ledger(victim, place, chance):
    file = Path(victim.environment["SPOTSWARM_HOME"], "ledger.sqlite")
    Ledger(file)
    with closing(sqlite3.connect(file, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        command = victim.start()
        victim.end()
    file.unlink()
    _proof(command.has_seen("database is locked"))


def clock_jump(direction, victim, place, chance):
    victim.advance(chance.randint(1, 6))
    file = Path(victim.environment["FAKETIME_TIMESTAMP_FILE"])
    jump, before = direction * chance.choice(_JUMPS), victim.command.clock
    file.with_suffix(".new").write_text(f"{int(file.read_text()) + jump:+d}\n")
    file.with_suffix(".new").replace(file)
    began = time.monotonic()
    victim.advance(chance.randint(1, 6))
    _proof(abs(victim.command.clock - before - jump) < time.monotonic() - began + 5)


def damage_checkpoint(harm, victim, place, chance):
    folder = posixpath.dirname(victim.advance(chance.randint(1, 3), "checkpoints/.*manifest"))
    victim.kill()
    _damage(victim, harm, chance, [_any_file(victim, folder.removeprefix(victim.run.root), chance)])


def damage_journal(harm, victim, place, chance):
    victim.advance(chance.randint(1, 2), "journal/.*ended")
    victim.kill()
    name = _any_file(victim, "/journal", chance)
    event = posixpath.basename(name)
    others = [n for n in victim.run.list(recursive=True) if n.endswith(event) and n != name]
    if "ended" in event and not any(_is_record(victim.run, other) for other in others):
        victim.excuse(int(event[:5]))  # the kill came between the two copies
    _damage(victim, harm, chance, [name])


def damage_claim(harm, victim, place, chance):
    victim.advance(chance.randint(1, 12))
    victim.kill()
    _damage(victim, harm, chance, ["claims/" + (victim.run / "claims").list()[-1]])


def damage_weights(copies, harm, victim, place, chance):
    victim.finish()
    best = victim.undisturbed["best_trial"]
    folders = (victim.oracle.ended[best]["weights"] + copy for copy in ("", "-copy"))
    whole = [folder for folder in folders if is_whole(victim.run / folder)]
    if len(whole) <= copies:
        victim.excuse(best)
    victim.run.delete("result.json")  # as if killed before it: nothing else reads these weights
    names = [_any_file(victim, f"/{folder}", chance) for folder in whole[:copies]]
    _damage(victim, harm, chance, names, to_the_end=True)


def damage_finished(folder, harm, victim, place, chance):
    victim.finish()
    name = _any_file(victim, folder, chance) if folder else "result.json"
    _damage(victim, harm, chance, [name], to_the_end=True)


def damage_output(harm, victim, place, chance):
    """A program's file is stored once, so without its bundle the best trial trains again."""
    victim.finish()
    best = victim.undisturbed["best_trial"]
    victim.excuse(best)
    for name in ("result.json", "bundle"):
        victim.run.delete(name)
    shutil.rmtree(victim.folder / "runs", ignore_errors=True)  # what came home from a bucket
    trial = next(name for name in (victim.run / "trials").list() if int(name[:5]) == best)
    objects = victim.run / f"trials/{trial}/objects"
    name = chance.choice(objects.list())
    objects.write(name, harm(objects.read_as_stored(name), chance))
    victim.finished = False
    victim.finish()


def _truncated(data, chance):
    return data[: chance.randrange(len(data) - 1)]


def _flipped(data, chance):
    at = chance.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]


DAMAGE = {
    f"{word} {what}": partial(fault, harm)
    for what, fault in {
        "checkpoint": damage_checkpoint,
        "journal": damage_journal,
        "claim": damage_claim,
        "best weights": partial(damage_weights, 1),
        "best weights, all copies": partial(damage_weights, 2),
        "bundle": partial(damage_finished, "/bundle"),
        "result": partial(damage_finished, ""),
    }.items()
    for word, harm in (("truncated", _truncated), ("bit-flipped", _flipped))
}
PROGRAM_DAMAGE = {"bit-flipped output": partial(damage_output, _flipped)}
KINDS = (
    DAMAGE
    | PROGRAM_DAMAGE
    | {
        "kill between writes": kill_between_writes,
        "kill driver": kill_driver,
        "SIGKILL to the group": kill_group,
        **{f"{number.name} to the group": partial(signal_group, number) for number in STOP_SIGNALS},
        "kill worker": kill_worker,
        "kill raylet": partial(kill_ray, "raylet"),
        "kill Ray's head": partial(kill_ray, "gcs_server"),
        "full disk": full_disk,
        "read-only store": read_only_store,
        "S3 server away": server_away,
        "locked ledger": locked_ledger,
        "clock forward": partial(clock_jump, 1),
        "clock back": partial(clock_jump, -1),
    }
)


def _proof(struck):
    if not struck:
        raise Missed


def _kill_one(victim, chance, title):
    for process in chance.sample(family := victim.command.family(), len(family)):
        with suppress(psutil.Error):
            if re.match(title, " ".join(process.cmdline())):
                process.kill()
                return
    raise Missed


def _outage(victim, outage, symptom, again=False):
    with outage:
        answer = victim.command.answer()
        if again and answer.code:  # the user repeats the command too soon
            victim.end(may_stop=True, answer=answer)
            answer = victim.start().answer()
    _proof(symptom in victim.end(may_stop=True, answer=answer).err)


def _any_file(victim, folder, chance):
    folder = folder.removeprefix("/")
    return f"{folder}/{chance.choice((victim.run / folder).list(recursive=True))}"


def _is_record(run, name):
    with suppress(DamagedError):
        return run.read_record(name, 1) is not None
    return False


def _damage(victim, harm, chance, names, to_the_end=False):
    """It has struck once the next command has read the damaged bytes."""
    for name in names:
        victim.run.write(name, harm(victim.run.read_as_stored(name), chance))
        victim.oracle.damaged(name)
    victim.finished = False
    command = victim.start()

    def read():
        return all(command.has_seen(f"{victim.run.root}/{name}") for name in names)

    while to_the_end or not read():
        if command.step() is None:
            victim.end()
            break
    _proof(read())
