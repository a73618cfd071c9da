"""The layers of networks, in floats and in 8 bits."""

from typing import Any

import numpy as np

from bench.operator_models import Random, Sent, ints, node, weights

IMAGE, VOLUME, TOKENS = (
    Random((1, 64, 112, 112)),
    Random((1, 32, 16, 40, 40)),
    Random((4, 128, 1536)),
)
SMALL_IMAGE, HEADS = Random((1, 64, 56, 56)), Random((1, 12, 384, 64))
CHANNELS, FEATURES = weights(64), weights(1536)
VARIANCES = Random((64,), low=0.5, is_constant=True)
BYTE_IMAGE, BYTE_ROWS = (
    Random((1, 64, 56, 56), np.uint8, 0, 256),
    Random((128, 768), np.uint8, 0, 256),
)
# ONNX Runtime's AVX2 kernels saturate on larger weights.
BYTE_FILTERS, BYTE_MATRIX = (
    weights(*s, dtype=np.int8, size=64) for s in [(64, 64, 3, 3), (768, 768)]
)
UNSIGNED, SIGNED = (np.float32(0.02), np.uint8(128)), (np.float32(0.001), np.int8(0))
# A rounding that falls the other way is a whole step.
ROUNDED = 1e-2
POOL: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
POOL_3D: dict[str, Any] = {"kernel_shape": [2] * 3, "strides": [2] * 3}


def _boxes(count: int, side: float) -> Sent:
    random = np.random.default_rng(0)
    corners = random.uniform(0, side * 0.8, (count, 2))
    return Sent(
        np.hstack([corners, corners + random.uniform(2, side / 5, (count, 2))]).astype("f4")
    )


CASES = [
    node("Conv", SMALL_IMAGE, weights(64, 64, 3, 3), CHANNELS, pads=[1] * 4),
    node("Conv", Random((1, 64, 56, 56), np.float16), weights(64, 64, 3, 3, dtype=np.float16)),
    node("Conv", IMAGE, weights(64, 1, 3, 3), group=64, pads=[1] * 4, note="depthwise"),
    node("Conv", Random((1, 128, 4000)), weights(128, 128, 7), pads=[3, 3]),
    node("Conv", VOLUME, weights(32, 32, 3, 3, 3), pads=[1] * 6),
    node("ConvTranspose", SMALL_IMAGE, weights(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4),
    node("ConvTranspose", VOLUME, weights(32, 8, 2, 2, 2), strides=[2] * 3),
    node("CausalConvWithState", Random((1, 1536, 512)), weights(1536, 1, 4), outputs=2, opset=27),
    node("DeformConv", SMALL_IMAGE, weights(64, 64, 3, 3), Random((1, 18, 56, 56)), pads=[1] * 4),
    *(node(op, IMAGE, **POOL) for op in ["AveragePool", "LpPool", "MaxPool"]),
    *(node(op, VOLUME, **POOL_3D) for op in ["AveragePool", "MaxPool"]),
    *(node(f"Global{kind}Pool", IMAGE, opset=21) for kind in ("Average", "Lp", "Max")),
    *(
        node("Resize", SMALL_IMAGE, None, np.array([1, 1, 2, 2], "f4"), mode=mode, note=mode)
        for mode in ("nearest", "linear", "cubic")
    ),
    node("Upsample", SMALL_IMAGE, np.array([1, 1, 2, 2], "f4"), opset=9),
    node("GridSample", IMAGE, Random((1, 112, 112, 2), low=-1, high=1)),
    node("AffineGrid", Random((2, 2, 3)), ints(2, 3, 480, 480)),
    node(
        "RoiAlign",
        Random((1, 256, 50, 50)),
        _boxes(100, 50),
        Sent(np.zeros(100, np.int64)),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
    ),
    node(
        "NonMaxSuppression",
        Sent(_boxes(30_000, 640).values[None]),
        Random((1, 1, 30_000)),
        ints(300),
        np.array([0.5], "f4"),
    ),
    node("Gemm", Random((128, 768)), weights(3072, 768), weights(3072), transB=1),
    *(
        node("MatMul", Random((128, 768), t), weights(768, 768, dtype=t))
        for t in (np.float32, np.float16, np.float64)
    ),
    node("MatMul", Random((1, 2048)), weights(2048, 2048)),
    node("MatMul", HEADS, Random((1, 12, 64, 384)), note="of two inputs"),
    node("Einsum", HEADS, HEADS, equation="bhid,bhjd->bhij"),
    node("Attention", HEADS, HEADS, HEADS, is_causal=1),
    node("RotaryEmbedding", Random((2, 12, 384, 64)), *[Random((2, 384, 32))] * 2),
    node("BatchNormalization", IMAGE, CHANNELS, CHANNELS, CHANNELS, VARIANCES),
    node("InstanceNormalization", IMAGE, CHANNELS, CHANNELS),
    node("GroupNormalization", IMAGE, CHANNELS, CHANNELS, num_groups=8),
    node("LayerNormalization", TOKENS, FEATURES, FEATURES),
    node("RMSNormalization", TOKENS, FEATURES),
    node("LpNormalization", TOKENS),
    node("MeanVarianceNormalization", IMAGE),
    node("LRN", IMAGE, size=5),
    *(
        node(
            op,
            Random((64, batch, 256)),
            *[weights(1, gates * 256, 256, size=0.05)] * 2,
            hidden_size=256,
        )
        for op, gates in {"GRU": 3, "LSTM": 4, "RNN": 1}.items()
        for batch in (1, 16)
    ),
    node("ConvInteger", BYTE_IMAGE, BYTE_FILTERS, np.uint8(128)),
    node("MatMulInteger", BYTE_ROWS, BYTE_MATRIX, Sent(np.array(120, np.uint8))),
    node("QLinearConv", BYTE_IMAGE, *UNSIGNED, BYTE_FILTERS, *SIGNED, *UNSIGNED, tolerance=ROUNDED),
    node("QLinearMatMul", BYTE_ROWS, *UNSIGNED, BYTE_MATRIX, *SIGNED, *UNSIGNED, tolerance=ROUNDED),
    node(
        "com.microsoft.QGemm",
        BYTE_ROWS,
        *UNSIGNED,
        BYTE_MATRIX,
        *SIGNED,
        None,
        *UNSIGNED,
        tolerance=ROUNDED,
    ),
    node("com.microsoft.QuantizeLinear", TOKENS, *UNSIGNED),
    node("com.microsoft.DequantizeLinear", BYTE_IMAGE, *UNSIGNED),
    *(
        node(
            f"com.microsoft.QLinear{op}", *(BYTE_IMAGE, *UNSIGNED) * 2, *UNSIGNED, tolerance=ROUNDED
        )
        for op in ["Add", "Mul"]
    ),
    *(
        node(
            f"com.microsoft.QLinear{op}", BYTE_IMAGE, *UNSIGNED, *UNSIGNED, tolerance=ROUNDED, **own
        )
        for op, own in {
            "AveragePool": POOL,
            "GlobalAveragePool": {},
            "LeakyRelu": {},
            "Sigmoid": {},
        }.items()
    ),
    node(
        "com.microsoft.QLinearConcat",
        *UNSIGNED,
        *(BYTE_IMAGE, np.float32(0.01), np.uint8(99)) * 2,
        axis=1,
        tolerance=ROUNDED,
    ),
    node(
        "com.microsoft.QLinearSoftmax",
        BYTE_IMAGE,
        *UNSIGNED,
        np.float32(1 / 256),
        np.uint8(0),
        opset_=13,
        tolerance=ROUNDED,
    ),
]
