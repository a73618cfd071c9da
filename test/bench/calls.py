"""Calls whose requests and replies stay bytes, which keeps the client's own time small."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from harness.graphs import Arrays
from tritonclient.grpc import service_pb2
from tritonclient.utils import np_to_triton_dtype


@contextmanager
def connected(address: str, streaming: bool = False) -> Iterator[Any]:
    """Gives the method ModelInfer or ModelStreamInfer, on a connection of its own."""
    options = [("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, options) as channel:
        if streaming:
            yield channel.stream_stream("/inference.GRPCInferenceService/ModelStreamInfer")
        else:
            yield channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")


def request_bytes(model: str, inputs: Arrays) -> bytes:
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, array in inputs.items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        request.raw_input_contents.append(array.tobytes())
    return bytes(request.SerializeToString())
