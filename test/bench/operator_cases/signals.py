"""Fourier transforms, and the other operators that few models have."""

import numpy as np

from bench.operator_models import Random, Sent, ints, node

TRAINING = "ai.onnx.preview.training"
STEP = np.float32(0.01), np.int64(5)
TENSOR, STATE = Random((512, 1024)), Random((512, 1024), low=0)
HEADS = Random((1, 12, 128, 64))

CASES = [
    node("DFT", Random((256, 1024, 1)), onesided=1),
    node("DFT", Random((1, 65_536, 2))),
    # ONNX Runtime's chirps lose accuracy at this length.
    node("DFT", Random((1, 10_007, 2)), tolerance=1e-2),
    *(
        node("STFT", Random((1, samples, 1)), np.int64(step), Random((size,)), note=f"by {size}")
        for samples, size, step in [(160_000, 512, 128), (48_000, 400, 160), (40_000, 20, 5)]
    ),
    node(
        "MelWeightMatrix",
        *(Sent(np.array(80)), np.int64(512), np.int64(16_000), np.float32(0), np.float32(8000)),
    ),
    node("BitCast", TENSOR, opset=26, to=6),
    node("Det", Random((20_000, 3, 3))),
    node("Det", Random((4, 128, 128), low=-0.25, high=0.25)),
    node("Unique", Random((200_000,), np.int64, 0, 1000), outputs=4),
    node("Col2Im", Random((1, 32 * 9, 56 * 56)), ints(56, 56), ints(3, 3), pads=[1] * 4),
    node(
        "MaxPool",
        Random((1, 64, 112, 112)),
        outputs=2,
        note="with indices",
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    node(
        "MaxUnpool",
        Random((1, 64, 56, 56)),
        Sent(np.arange(64 * 56 * 56).reshape(1, 64, 56, 56) * 4),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    node(
        "TfIdfVectorizer",
        Random((64, 500), np.int64, 0, 100),
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        ngram_counts=[0, 100],
        pool_int64s=[*range(100), *(token for pair in np.ndindex(30, 30) for token in pair)],
        ngram_indexes=range(1000),
    ),
    *(
        node(
            "LinearAttention",
            *[Random((1, tokens, 2048), low=-0.15, high=0.15)] * 3,
            Random((1, 16, 128, 128)),
            Random((1, tokens, 16), low=-1, high=0),
            Random((1, tokens, 16), low=0, high=1),
            outputs=2,
            opset=27,
            q_num_heads=16,
            kv_num_heads=16,
        )
        for tokens in (1, 32)
    ),
    node("ai.onnx.preview.FlexAttention", HEADS, HEADS, HEADS, opset=26),
    node(f"{TRAINING}.Adagrad", *STEP, TENSOR, TENSOR, STATE, outputs=2),
    node(f"{TRAINING}.Adam", *STEP, TENSOR, TENSOR, TENSOR, STATE, outputs=3),
    node(
        f"{TRAINING}.Momentum",
        *(*STEP, TENSOR, TENSOR, TENSOR),
        outputs=2,
        alpha=0.9,
        beta=1.0,
        mode="standard",
        norm_coefficient=0.01,
    ),
]
