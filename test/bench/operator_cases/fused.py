"""What ONNX Runtime's optimizers write, in its own domain."""

from typing import Any

import numpy as np

from bench.operator_cases.layers import SMALL_IMAGE
from bench.operator_models import Case, Operand, Random, Sent, node, weights

WIDTH = 768
TOKENS, ROWS, WIDE = Random((2, 256, WIDTH)), Random((128, WIDTH)), Random((4, 128, 1536))
FEATURES, MATRIX = weights(WIDTH), weights(WIDTH, WIDTH)
PIXELS, CHANNELS = Random((1, 64, 64, 128)), weights(128)
IDS = Random((2, 256), np.int32, 0, 5000)


def fused(name: str, *operands: Operand, **settings: Any) -> Case:
    return node(f"com.microsoft.{name}", *operands, **settings)


def grouped_queries(length: int, past: int) -> Case:
    cache, total = Random((1, 3, past, 64)), past + length
    return fused(
        "GroupQueryAttention",
        Random((1, length, 576)),
        *(Random((1, length, 192)),) * 2,
        *(cache if past else None,) * 2,
        Sent(np.array([total - 1], np.int32)),
        Sent(np.array(total, np.int32)),
        outputs=3,
        num_heads=9,
        kv_num_heads=3,
    )


CASES = [
    *(fused(name, WIDE) for name in ["Gelu", "QuickGelu"]),
    *(fused(name, WIDE, weights(1536)) for name in ["BiasGelu", "BiasSplitGelu", "FastGelu"]),
    fused("BiasAdd", TOKENS, FEATURES, TOKENS),
    fused("GemmFastGelu", ROWS, MATRIX, FEATURES),
    fused("FusedGemm", ROWS, MATRIX, FEATURES, activation="Relu"),
    *(
        fused(name, ROWS, MATRIX, transB=1, alpha=0.5)
        for name in ["FusedMatMul", "TransposeMatMul"]
    ),
    fused("FusedConv", SMALL_IMAGE, weights(64, 64, 3, 3), activation="Relu"),
    fused("NhwcConv", PIXELS, weights(64, 3, 3, 128)),
    fused("GroupNorm", PIXELS, CHANNELS, CHANNELS, groups=32, activation=1),
    fused("SkipGroupNorm", PIXELS, CHANNELS, CHANNELS, PIXELS, groups=32, activation=1),
    node("SimplifiedLayerNormalization", TOKENS, FEATURES),
    fused("SkipLayerNormalization", TOKENS, TOKENS, FEATURES, FEATURES),
    fused("SkipSimplifiedLayerNormalization", TOKENS, TOKENS, FEATURES),
    fused(
        "EmbedLayerNormalization",
        IDS,
        None,
        weights(5000, WIDTH),
        weights(512, WIDTH),
        None,
        FEATURES,
        FEATURES,
    ),
    fused(
        "Attention", TOKENS, weights(WIDTH, 3 * WIDTH, size=0.03), weights(3 * WIDTH), num_heads=12
    ),
    fused("MultiHeadAttention", TOKENS, TOKENS, TOKENS, num_heads=12),
    grouped_queries(length=256, past=0),
    grouped_queries(length=1, past=1000),
    fused("RotaryEmbedding", TOKENS, Random((2, 256), np.int64, 0, 512), *(weights(512, 32),) * 2),
]
