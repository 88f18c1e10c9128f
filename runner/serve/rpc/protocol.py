"""The messages and methods of training.proto.

training.binpb is that file compiled. After an edit, run this in their folder:
python -m grpc_tools.protoc -I. --descriptor_set_out=training.binpb training.proto
"""

from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc import StatusCode

from runner.errors import InputError

_compiled = descriptor_pb2.FileDescriptorSet.FromString(
    (files(__package__) / "training.binpb").read_bytes()
).file[0]
_compiled.name = "spotswarm/v1/training.proto"  # the pool is shared with every other library
_file = descriptor_pool.Default().AddSerializedFile(_compiled.SerializeToString())

SERVICE = _file.services_by_name["Training"]
messages = SimpleNamespace(
    **{name: message_factory.GetMessageClass(m) for name, m in _file.message_types_by_name.items()}
)


class Refused(InputError):
    """A call that fails with a status code of its own."""

    def __init__(self, code: StatusCode, text: str) -> None:
        super().__init__(text)
        self.code = code


def call(channel: grpc.Channel, token: str, name: str, /, **fields: Any) -> Any:
    """The client's side: a method's reply, or the stream of them."""
    method = SERVICE.methods_by_name[name]
    request, reply = types_of(method)
    kind: Any = channel.unary_stream if method.server_streaming else channel.unary_unary
    stub = kind(f"/{SERVICE.full_name}/{name}", request.SerializeToString, reply.FromString)
    return stub(request(**fields), metadata=[("authorization", f"Bearer {token}")])


def types_of(method: Any) -> tuple[Any, Any]:
    """The classes of its request and its reply."""
    return getattr(messages, method.input_type.name), getattr(messages, method.output_type.name)
