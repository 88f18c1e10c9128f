"""The gRPC service of task=serve, and the client that `server=` makes of our own command."""

import os

os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # or it logs each connection that closes
