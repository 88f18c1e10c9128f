"""The messages and methods of training.proto, and the status code of each of our errors.

training.binpb is that file compiled. After an edit, run this in their folder:
python -m grpc_tools.protoc -I. --descriptor_set_out=training.binpb training.proto
"""

from collections.abc import Callable, Mapping
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc import StatusCode

from runner import errors

_compiled = descriptor_pb2.FileDescriptorSet.FromString(
    (files(__package__) / "training.binpb").read_bytes()
).file[0]
_compiled.name = "spotswarm/v1/training.proto"  # the pool is shared with every other library
_file = descriptor_pool.Default().AddSerializedFile(_compiled.SerializeToString())

SERVICE = _file.services_by_name["Training"]
messages = SimpleNamespace(
    **{name: message_factory.GetMessageClass(m) for name, m in _file.message_types_by_name.items()}
)


class Refused(errors.InputError):
    """A call that fails with a status code of its own."""

    def __init__(self, code: StatusCode, text: str) -> None:
        super().__init__(text)
        self.code = code


def code_of(error: errors.SpotswarmError) -> StatusCode:
    match error:
        case Refused():
            return error.code
        case errors.DamagedError():
            return StatusCode.DATA_LOSS
        case errors.InputError():
            return StatusCode.INVALID_ARGUMENT
        case errors.OutageError() | errors.StoreError() | errors.LedgerError():
            return StatusCode.UNAVAILABLE
    return StatusCode.INTERNAL


def filled(message: Any, values: Mapping[str, Any], **more: Any) -> Any:
    """A message with those of the values that it has fields for. None leaves a field unset."""
    fields = message.DESCRIPTOR.fields_by_name
    return message(**{name: values[name] for name in values if name in fields} | more)


def handlers(behaviour: Callable[[str, bool], Callable[..., Any]]) -> grpc.GenericRpcHandler:
    """The server's side. `behaviour` gets a method's name, and whether it streams."""
    found = {}
    for method in SERVICE.methods:
        streams, (request, reply) = method.server_streaming, _types(method)
        kind: Any = (
            grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
        )
        answer = behaviour(method.name, streams)
        found[method.name] = kind(answer, request.FromString, reply.SerializeToString)
    return grpc.method_handlers_generic_handler(SERVICE.full_name, found)


def call(channel: grpc.Channel, token: str, name: str, /, **fields: Any) -> Any:
    """The client's side: a method's reply, or the stream of them."""
    method = SERVICE.methods_by_name[name]
    request, reply = _types(method)
    kind: Any = channel.unary_stream if method.server_streaming else channel.unary_unary
    stub = kind(f"/{SERVICE.full_name}/{name}", request.SerializeToString, reply.FromString)
    return stub(request(**fields), metadata=[("authorization", f"Bearer {token}")])


def _types(method: Any) -> tuple[Any, Any]:
    return getattr(messages, method.input_type.name), getattr(messages, method.output_type.name)
