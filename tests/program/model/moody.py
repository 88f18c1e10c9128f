"""A program that trains at once, and misbehaves as its `mood` says."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

folder, epochs, x, mood, note, bars = sys.argv[1:]
state, stopping = Path(folder, "deep/epoch"), []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
done = int(state.read_text()) if state.exists() else 0
state.parent.mkdir(exist_ok=True)
with Path(folder, "starts").open("a") as starts:
    print(done, file=starts)
Path(folder, "note").write_text(note)
Path(folder, "bars").write_bytes(Path(bars).read_bytes())
print(f"feeling {mood}", file=sys.stderr)

if mood in ("parent", "slow"):  # one child stays in its group, and one leaves it
    sleeper = [sys.executable, "-c", "import time; time.sleep(600)", note]
    subprocess.Popen(sleeper, env={})
    subprocess.Popen(sleeper, start_new_session=True)
    daemon = ["sh", "-c", '"$@" &', "sh", *sleeper]  # with nothing left that ties it to us
    subprocess.run(daemon, env={}, start_new_session=True)
ballast = b"x" * (300 * 2**20 * (mood in ("fat", "forked")))
for _ in range(4 * (mood == "forked")):  # as a DataLoader's workers, they share the ballast
    if not os.fork():
        time.sleep(600)
if mood == "crash":
    os.abort()
if mood == "hang":
    time.sleep(600)
for epoch in range(done + 1, int(epochs) + 1) if mood != "mute" else ():
    time.sleep(0.2 * (mood in ("slow", "fat", "forked")))
    objective = (float(x) - 0.3) ** 2 + 1 / epoch
    print(
        '{"objective": -nan}'
        if mood == "nan"
        else json.dumps({"epoch": epoch, "objective": objective})
    )
    state.write_text(str(epoch))
    if stopping:
        break
