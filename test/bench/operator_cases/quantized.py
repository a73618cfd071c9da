"""Dynamic quantization, weights in blocks, and ONNX Runtime's fused quantized operators."""

import numpy as np

from bench.operator_cases.layers import (
    BYTE_FILTERS,
    BYTE_IMAGE,
    BYTE_MATRIX,
    BYTE_ROWS,
    ROUNDED,
    SIGNED,
    UNSIGNED,
)
from bench.operator_models import Case, Random, Sent, node, weights

ZERO_POINT = Sent(np.array(120, np.uint8))
# ONNX Runtime rounds an LSTM's hidden state at each step, and Quern does not.
ROUNDED_STATE = 2e-2


def _bytes(*shape: int) -> Random:
    return weights(*shape, dtype=np.uint8, size=256)


def _in_blocks(rows: int, bits: int, level: int) -> Case:
    return node(
        "com.microsoft.MatMulNBits",
        Random((rows, 1024)),
        _bytes(2048, 32, 4 * bits),
        weights(2048, 32),
        K=1024,
        N=2048,
        bits=bits,
        block_size=32,
        accuracy_level=level,
        note=f"{bits} bits, level {level}",
    )


CASES = [
    node("ConvInteger", BYTE_IMAGE, BYTE_FILTERS, ZERO_POINT, note="zero point sent"),
    node(
        "MatMulInteger",
        BYTE_ROWS,
        Random((768, 768), np.int8, -64, 64),
        ZERO_POINT,
        note="all sent",
    ),
    *(_in_blocks(rows, *form) for rows in (1, 128) for form in [(4, 0), (4, 4), (8, 4)]),
    node(
        "com.microsoft.GatherBlockQuantized",
        _bytes(30_000, 384),
        Random((4, 128), np.int64, 0, 30_000),
        weights(30_000, 24),
        block_size=32,
    ),
    node(
        "com.microsoft.DynamicQuantizeMatMul",
        Random((128, 768)),
        BYTE_MATRIX,
        *SIGNED,
        weights(768),
    ),
    node(
        "com.microsoft.MatMulIntegerToFloat",
        BYTE_ROWS,
        BYTE_MATRIX,
        UNSIGNED[0],
        SIGNED[0],
        ZERO_POINT,
    ),
    node(
        "com.microsoft.DynamicQuantizeLSTM",
        Random((64, 1, 512)),
        *(weights(2, depth, 1024, dtype=np.int8, size=64) for depth in (512, 256)),
        *[None] * 5,
        *(np.full(2, 0.001, np.float32), np.zeros(2, np.int8)) * 2,
        direction="bidirectional",
        hidden_size=256,
        tolerance=ROUNDED_STATE,
    ),
    node(
        "com.microsoft.QAttention",
        Random((1, 128, 768), np.uint8, 0, 256),
        weights(768, 2304, dtype=np.int8, size=64),
        weights(2304),
        UNSIGNED[0],
        SIGNED[0],
        None,
        ZERO_POINT,
        num_heads=12,
    ),
    node(
        "com.microsoft.QEmbedLayerNormalization",
        *(Random((4, 128), np.int32, 0, count) for count in (30_000, 2)),
        *(_bytes(*shape) for shape in [(30_000, 768), (512, 768), (2, 768), (768,), (768,)]),
        None,
        *[UNSIGNED[0]] * 5,
        *[UNSIGNED[1]] * 5,
        outputs=2,
    ),
    node(
        "com.microsoft.QLinearConv",
        Random((1, 56, 56, 64), np.uint8, 0, 256),
        *UNSIGNED,
        BYTE_FILTERS,
        *SIGNED,
        *UNSIGNED,
        channels_last=1,
        tolerance=ROUNDED,
    ),
    node(
        "com.microsoft.QLinearWhere",
        Random((1, 64, 56, 56), bool),
        *(BYTE_IMAGE, np.float32(0.01), np.uint8(99)) * 2,
        *UNSIGNED,
        tolerance=ROUNDED,
    ),
]
