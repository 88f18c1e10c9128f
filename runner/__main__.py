import os
import sys

# Python puts the working folder first, where a user's statistics.py would hide the real one.
if sys.path[0] == os.getcwd():  # noqa: PTH109 (pathlib must wait until this is done)
    sys.path.append(sys.path.pop(0))

from runner.cli import main

sys.exit(main())
