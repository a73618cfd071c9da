"""Fourier transforms, against NumPy in float64, and mel filters, against ONNX Runtime."""

import numpy as np
import pytest
from checks import refused
from harness.daemon import Daemon
from harness.graphs import normal, relative_error
from single_nodes import answer, assert_as_onnx_runtime, single_node

# Each radix, alone and mixed, and primes on both sides of the largest.
LENGTHS = [1, 2, 3, 4, 5, 8, 14, 20, 45, 61, 67, 128, 134, 400, 1009, 4096, 10_007]


def as_complex(parts):
    parts = np.float64(parts)
    return parts[..., 0] + (1j * parts[..., 1] if parts.shape[-1] == 2 else 0)


def assert_spectrum(actual, expected, tolerance=1e-6):
    parts = [expected.real, expected.imag] if np.iscomplexobj(expected) else [expected]
    assert actual.shape == (*expected.shape, len(parts))
    assert relative_error(actual, np.stack(parts, -1)) < tolerance


def check_lengths(daemon, dtype=np.float32, tolerance=1e-6, **options):
    for inverse, transform in enumerate([np.fft.fft, np.fft.ifft]):
        model, _ = single_node("DFT", np.zeros((1, 1, 2), dtype), opened=2, inverse=inverse)
        daemon.load("dft", model, poison="true", **options)
        for length, lines in zip(LENGTHS, [1, 67, 7, 33, 16, 2] * 3, strict=False):
            x = dtype(normal(lines, length, 2, seed=length))
            actual = daemon.infer("dft", {"x0": x})["y0"]
            assert actual.dtype == dtype
            assert_spectrum(actual, transform(as_complex(x)), tolerance)


@pytest.mark.parametrize("options", [{}, {"require": "NAIVE"}], ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_any_length(daemon, dtype, tolerance, options):
    check_lengths(daemon, dtype, tolerance, **options)


@pytest.mark.parametrize(("isa", "threads"), [("AVX2", 3), ("SSE2", 1)])
def test_other_vectors_and_threads(isa, threads):
    with Daemon(f"--threads={threads}", env={"QUERN_CPU_ISA": isa}) as daemon:
        check_lengths(daemon)


@pytest.mark.parametrize("length", [None, 1, 6, 9, 67, 142])
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_padding_cropping_and_half_spectra(daemon, axis, length):
    x, own_axis = normal(5, 8, 7, 2), axis + (axis < 0)
    given = None if length is None else np.array(length)
    for parts, transform, attributes in [
        (2, np.fft.fft, {}),
        (1, np.fft.ifft, {"inverse": 1}),
        (1, lambda x, *rest: np.fft.rfft(x.real, *rest), {"onesided": 1}),
        (2, np.fft.irfft, {"onesided": 1, "inverse": 1}),
    ]:
        signal = np.ascontiguousarray(x[..., :parts])
        actual = answer(daemon, *single_node("DFT", signal, given, np.array(axis), **attributes))
        assert_spectrum(actual["y0"], transform(as_complex(signal), length, own_axis))


def test_float16_and_the_axis_of_older_opsets(daemon):
    x = np.float16(normal(2, 30, 3, 1))
    actual = answer(daemon, *single_node("DFT", x, opset=17))["y0"]
    assert actual.dtype == np.float16
    assert_spectrum(actual, np.fft.fft(as_complex(x), axis=1), 1e-3)


def test_lines_do_not_disturb_each_other(daemon):
    x = normal(20, 67, 1)
    x[3, 5], x[4] = np.nan, 1e30
    actual = answer(daemon, *single_node("DFT", x))["y0"]
    assert np.isnan(actual[3]).all()
    assert_spectrum(np.delete(actual, [3, 4], 0), np.fft.fft(as_complex(np.delete(x, [3, 4], 0))))


@pytest.mark.parametrize("options", [{}, {"require": "NAIVE"}], ids=str)
@pytest.mark.parametrize(
    ("shape", "length", "step", "onesided"),
    [
        ((1, 1001), 20, 5, 1),
        ((3, 900, 1), 400, 160, 1),
        ((2, 300, 2), 67, 70, 0),
        ((0, 9), 9, 1, 1),
    ],
)
def test_short_time_transform(daemon, shape, length, step, onesided, options):
    x = normal(*shape)
    signal = as_complex(x) if x.ndim == 3 else np.float64(x)
    frames = np.lib.stride_tricks.sliding_window_view(signal, length, axis=1)[:, ::step]
    for window in (normal(length, seed=1), None):
        node = single_node("STFT", x, step, window, length, opened=2, onesided=onesided)
        expected = np.fft.fft(frames * (1 if window is None else window))
        bins = length // 2 + 1 if onesided else length
        assert_spectrum(answer(daemon, *node, **options)["y0"], expected[..., :bins])


def test_the_quiet_bins_of_a_steady_frame_keep_their_phase(daemon):
    window, x = np.float32(np.hanning(21)[:-1]), np.full((1, 100), -0.03, np.float32)
    actual = as_complex(answer(daemon, *single_node("STFT", x, 5, window))["y0"])
    expected = np.fft.rfft(np.float64(window) * np.float64(x[0, 0]))
    np.testing.assert_allclose(actual, np.broadcast_to(expected, (1, 17, 11)), 1e-6, 1e-16)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [
        ("DFT", [normal(2, 4, 3)], "1 or 2 parts"),
        ("DFT", [normal(2, 4, 1), np.array(0)], "length from 1"),
        ("DFT", [normal(2, 4, 2), None, np.array(-1)], "last axis"),
        ("STFT", [normal(1, 8, 1), np.array(0), normal(4)], "step from 1"),
        ("STFT", [normal(1, 8, 1), 1, normal(9)], "does not fit"),
    ],
)
def test_bad_signals(daemon, op, operands, message):
    with refused("INVALID_ARGUMENT", message):
        answer(daemon, *single_node(op, *operands))


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"),
    [(80, 400, 16_000, 0, 8000), (40, 511, 22_050, 125, 7600), (30, 16, 8000, 20, 3900)],
)
def test_mel_filters(daemon, bands, length, rate, low, high):
    edges = np.float32(low), np.float32(high)
    assert_as_onnx_runtime(daemon, *single_node("MelWeightMatrix", bands, length, rate, *edges))
