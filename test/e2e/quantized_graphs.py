"""Parts for models with narrow integers and with ONNX Runtime's quantized operators."""

import numpy as np
import onnx
from onnx import helper


def microsoft(graph, op, *inputs, **attributes):
    return graph.node(op, *inputs, domain="com.microsoft", **attributes)


def with_microsoft(model):
    parsed = onnx.load_from_string(model)
    parsed.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return parsed.SerializeToString()


def random_integers(random, dtype, shape):
    """Half of them are the ends of the range, where 16-bit sums would saturate."""
    info = np.iinfo(dtype)
    wide = random.integers(info.min - 128, info.max + 129, shape)
    return np.asarray(np.clip(wide, info.min, info.max), dtype)


def pack_fields(values, bits):
    """Along the last axis, with the first of each byte in its lowest bits."""
    count = 8 // bits
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % count)])
    fields = padded.reshape(*values.shape[:-1], -1, count) & (2**bits - 1)
    return np.uint8((fields << bits * np.arange(count)).sum(-1))


def four_bits(graph, values, signed):
    """Adds an int4 or uint4 initializer."""
    name = f"constant{len(graph.graph.initializer)}"
    data_type = onnx.TensorProto.INT4 if signed else onnx.TensorProto.UINT4
    data = pack_fields(np.ravel(values), 4).tobytes()
    graph.graph.initializer.append(
        helper.make_tensor(name, data_type, np.shape(values), data, True)
    )
    return name
