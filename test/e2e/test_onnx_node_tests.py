"""The node tests that come with the onnx package. Each passes, or is refused as unimplemented."""

import re
from pathlib import Path

import numpy as np
import onnx
from harness.oracle import expected_outputs
from onnx import numpy_helper
from tritonclient.utils import InferenceServerException

FOLDERS = sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir())
# No engine draws the numbers that these expect. Other tests check the distributions.
RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")
# These align corners with a fractional length of the output, which later releases of ONNX gave up.
DELIBERATE = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}
# This counts indices in another shape than the output's, unlike PyTorch and ONNX Runtime.
DELIBERATE.add("test_maxunpool_export_with_output_shape")
# These expect a rounding error of 2e-7 where the answer is 0, so the answer is worked out again.
MISROUNDED = {"test_dft_inverse", "test_dft_inverse_opset19"}


def read_tensor(file, declared):
    if declared.type.HasField("optional_type"):
        return numpy_helper.to_optional(onnx.OptionalProto.FromString(file.read_bytes()))
    return numpy_helper.to_array(onnx.load_tensor(file))


def read_tensors(folder, kind, ports):
    """An empty optional is left out."""
    files = (folder / f"test_data_set_0/{kind}_{i}.pb" for i in range(len(ports)))
    tensors = {port.name: read_tensor(file, port) for port, file in zip(ports, files, strict=True)}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def check(daemon, folder):
    """Returns whether it ran."""
    file = folder / "model.onnx"
    try:
        daemon.load("node", file.read_bytes(), tuning="heuristic", poison="true")
    except InferenceServerException as refusal:
        if refusal.status() == "StatusCode.UNIMPLEMENTED":
            return False
        raise
    graph = onnx.load(file).graph
    inputs = read_tensors(folder, "input", graph.input)
    if folder.name in DELIBERATE:
        outputs = expected_outputs(file.read_bytes(), inputs)
    elif folder.name in MISROUNDED:
        exact = np.fft.ifft(np.float64(inputs["x"]) @ [1, 1j], axis=1)
        outputs = {"y": np.float32(np.stack([exact.real, exact.imag], -1))}
    else:
        outputs = read_tensors(folder, "output", graph.output)
    try:
        actual = daemon.infer("node", inputs)
    except InferenceServerException as refusal:
        if "expected a JPEG or a PNG" in refusal.message():
            return False
        raise
    for name, expected in outputs.items():
        assert (actual[name].dtype, actual[name].shape) == (expected.dtype, expected.shape), name
        if expected.dtype == object:
            assert [text.decode() for text in actual[name].flat] == list(expected.flat), name
        elif expected.dtype.kind in "iub":
            np.testing.assert_array_equal(actual[name], expected, name)
        else:
            # The tolerances of ONNX's own runner.
            relative = 2**-6 if expected.dtype.name == "bfloat16" else 1e-3
            np.testing.assert_allclose(
                np.float64(actual[name]), np.float64(expected), relative, 1e-7, err_msg=name
            )
    return True


def test_onnx_node_tests(daemon):
    passed, failures = 0, {}
    folders = [folder for folder in FOLDERS if not RANDOM.match(folder.name)]
    for folder in folders:
        try:
            passed += check(daemon, folder)
        except (AssertionError, InferenceServerException) as failure:
            assert daemon.process.poll() is None, folder.name
            failures[folder.name] = " ".join(str(failure).split())[:300]
    print(f"{passed} of {len(folders)} passed")
    assert not failures, "\n".join(map(": ".join, failures.items()))
    assert passed >= 1561
