"""Operators that rearrange, pick or generate elements."""

import numpy as np
from onnx import numpy_helper

from bench.operator_models import Random, Sent, ints, node, weights

TOKENS, IMAGE, MATRIX = Random((4, 128, 1536)), Random((1, 64, 112, 112)), Random((768, 1024))
COLUMNS = Random((768, 256), np.int64, 0, 1024)
DISTINCT_COLUMNS = Sent((np.arange(256) * 4 + np.arange(768)[:, None]) % 1024)
DISTINCT_CELLS = Sent(np.stack(np.divmod(np.arange(100_000) * 7, 1024), -1))
LENGTH = Sent(np.array(1024))

CASES = [
    *(node(op, TOKENS) for op in ["Flatten", "Identity", "Shape", "Size"]),
    node("Reshape", TOKENS, ints(512, -1)),
    node("Squeeze", IMAGE, ints(0)),
    node("Unsqueeze", IMAGE, ints(0)),
    node("Transpose", IMAGE, perm=[0, 2, 3, 1]),
    node("Transpose", Random((4, 128, 24, 64)), perm=[0, 2, 1, 3]),
    node("Transpose", Random((480, 640, 3), np.uint8, 0, 256), perm=[2, 0, 1]),
    *(node("Transpose", Random((768, 1024), t, 0, 99)) for t in (np.uint8, np.float16, np.int64)),
    node("Concat", IMAGE, IMAGE, axis=1),
    node("Concat", *[Random((200_000, 1))] * 4, axis=1),
    node("Split", TOKENS, outputs=3, num_outputs=3, axis=2),
    node("Slice", IMAGE, ints(0, 0), ints(999, 999), ints(2, 3), ints(2, 2), note="every other"),
    node("Slice", TOKENS, ints(0), ints(768), ints(2), note="half"),
    node("Expand", Random((4, 1, 1536)), ints(4, 128, 1536)),
    node("Expand", Random((4, 128, 1)), ints(4, 128, 1536)),
    node("Tile", Random((128, 768)), ints(4, 2)),
    node("DepthToSpace", IMAGE, blocksize=2, mode="CRD"),
    node("SpaceToDepth", IMAGE, blocksize=2),
    *(
        node("Pad", IMAGE, ints(0, 0, 3, 3, 0, 0, 3, 3), mode=m, note=m)
        for m in ("constant", "reflect", "edge")
    ),
    node("CenterCropPad", IMAGE, ints(100, 120), axes=[2, 3]),
    node("Trilu", MATRIX),
    node("ReverseSequence", TOKENS, Sent(ints(128, 90, 5, 64)), batch_axis=0, time_axis=1),
    node("Gather", weights(30_000, 384), Random((8, 256), np.int64, 0, 30_000), note="rows"),
    node("Gather", MATRIX, Random((700,), np.int64, 0, 1024), axis=1, note="columns"),
    node("GatherElements", MATRIX, COLUMNS, axis=1),
    node("GatherND", MATRIX, DISTINCT_CELLS),
    node("Scatter", MATRIX, DISTINCT_COLUMNS, Random((768, 256)), axis=1, opset=10),
    node("ScatterElements", MATRIX, DISTINCT_COLUMNS, Random((768, 256)), axis=1),
    node(
        "ScatterElements", MATRIX, COLUMNS, Random((768, 256)), axis=1, reduction="add", note="add"
    ),
    node("ScatterND", MATRIX, DISTINCT_CELLS, Random((100_000,))),
    node("TensorScatter", Random((2, 8, 768, 64)), Random((2, 8, 1, 64)), Sent(ints(5, 700))),
    node("Compress", MATRIX, Random((768,), bool), axis=0),
    node("NonZero", Random((768, 1024), bool)),
    node("OneHot", Random((2048,), np.int64, 0, 257), np.int64(257), np.array([0, 1], np.float32)),
    node("EyeLike", MATRIX),
    node("Range", np.int64(0), Sent(np.array(500_000)), np.int64(1)),
    node("Constant", value=lambda: numpy_helper.from_array(MATRIX.draw(0))),
    node("ConstantOfShape", Sent(ints(768, 1024))),
    *(node(f"{kind}Window", LENGTH) for kind in ("Blackman", "Hamming", "Hann")),
    *(node(f"Random{kind}", shape=[768, 1024], tolerance=None) for kind in ("Normal", "Uniform")),
    *(node(f"Random{kind}Like", MATRIX, tolerance=None) for kind in ("Normal", "Uniform")),
    node("Bernoulli", Random((768, 1024), low=0, high=1), tolerance=None),
    node("Multinomial", Random((16, 50_000)), tolerance=None),
]
