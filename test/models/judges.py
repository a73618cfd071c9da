"""Decides whether Quern's answer is near enough to ONNX Runtime's."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness.field import FLOAT16_TOLERANCE, INT8_SPREADS
from harness.graphs import Array, Arrays, relative_error
from harness.oracle import expected_outputs
from harness.voices import SPECTROGRAM_TOLERANCE, coarse_spectrogram

TOLERANCE = 1e-4


class Finding(NamedTuple):
    output: str
    figure: str
    good: bool


# Takes one output and its expected value. Returns the figure to show, and whether it is good.
Judge = Callable[[Array, Array], tuple[str, bool]]
# Takes a model's file, a request and Quern's whole answer.
Review = Callable[[Path, Arrays, Arrays], Iterable[Finding]]


def close(actual: Array, expected: Array, tolerance: float = TOLERANCE) -> tuple[str, bool]:
    error = relative_error(actual, expected)
    return f"error {error:.0e}", error <= tolerance


def close_in_float16(actual: Array, expected: Array) -> tuple[str, bool]:
    return close(actual, expected, FLOAT16_TOLERANCE)


def aligned(actual: Array, expected: Array) -> tuple[str, bool]:
    """A rounding that falls the other way is a whole step, so quantized models drift apart."""
    norms = np.linalg.norm(actual, axis=-1) * np.linalg.norm(expected, axis=-1)
    cosine = float(((actual * expected).sum(-1) / norms).min())
    return f"cosine {cosine:.4f}", cosine >= 0.99


def same_class(actual: Array, expected: Array) -> tuple[str, bool]:
    figure, good = aligned(actual, expected)
    classes = actual.argmax(-1).tolist()
    return f"{figure}, classes {classes}", good and classes == expected.argmax(-1).tolist()


def _judged(name: str, actual: Array, expected: Array, judge: Judge) -> Finding:
    fits = actual.shape == expected.shape
    verdict = judge(actual, expected) if fits else (f"not {expected.shape}", False)
    return Finding(f"{name} {list(actual.shape)}", *verdict)


def _brief(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Outputs such as `present.0.key` share one row, which shows the first failure or the last."""
    for _, group in groupby(findings, lambda finding: finding.output.partition(".")[0]):
        family = list(group)
        shown = next((finding for finding in family if not finding.good), family[-1])
        others = f" and {len(family) - 1} like it" if len(family) > 1 else ""
        yield shown._replace(output=shown.output + others)


def each_output(
    judge: Judge = close, oracle: Callable[[str, Arrays], Arrays] = expected_outputs
) -> Review:
    return lambda file, request, answer: _brief(
        _judged(name, answer[name], expected, judge)
        for name, expected in oracle(str(file), request).items()
    )


def beside_float_model(original: Path) -> Review:
    """Dynamic int8 magnifies one rounding, so both engines are measured from the float model."""

    def review(file: Path, request: Arrays, answer: Arrays) -> Iterator[Finding]:
        peer = expected_outputs(str(file), request)
        for name, exact in expected_outputs(str(original), request).items():
            spread = relative_error(peer[name], exact)
            yield _judged(name, answer[name], exact, partial(_within_spread, spread=spread))

    return lambda *arguments: _brief(review(*arguments))


def _within_spread(actual: Array, exact: Array, spread: float) -> tuple[str, bool]:
    error = relative_error(actual, exact)
    figure = f"{error:.2g} from float32, and ONNX Runtime {spread:.2g}"
    return figure, error <= max(INT8_SPREADS * spread, TOLERANCE)


def same_sound(file: Path, request: Arrays, answer: Arrays) -> Iterator[Finding]:
    def alike(actual: Array, expected: Array) -> tuple[str, bool]:
        figure, good = close(
            coarse_spectrogram(actual), coarse_spectrogram(expected), SPECTROGRAM_TOLERANCE
        )
        return f"spectrogram's {figure}", good

    yield from each_output(alike)(file, request, answer)


def sound_beside_float_model(original: Path) -> Review:
    """A rounding may also lengthen a phoneme, which the spectrogram's shape does not show."""

    def review(file: Path, request: Arrays, answer: Arrays) -> Iterator[Finding]:
        peer = expected_outputs(str(file), request)
        for name, audio in expected_outputs(str(original), request).items():
            exact = coarse_spectrogram(audio)
            spread = relative_error(coarse_spectrogram(peer[name]), exact)
            judge = partial(_within_spread, spread=spread)
            yield _judged(f"spectrogram of {name}", coarse_spectrogram(answer[name]), exact, judge)

    return review


def same_detections(file: Path, request: Arrays, answer: Arrays) -> Iterator[Finding]:
    """Near ties may change places, so detections are paired by label and box before comparing."""
    expected = expected_outputs(str(file), request)
    scores = _judged("scores, in order", answer["scores"], expected["scores"], close)
    yield scores
    if not scores.good:
        return
    distances = np.abs(expected["boxes"][:, None] - answer["boxes"]).max(-1)
    distances[expected["labels"][:, None] != answer["labels"]] = np.inf
    paired = distances.min(1) < 0.1
    # A detection that ties with the last may have lost its place to one that was cut off.
    last = expected["scores"] <= expected["scores"][-1] * (1 + TOLERANCE)
    yield Finding("labels", f"{paired.sum()} of {len(paired)} paired", bool((paired | last).all()))
    partners = distances.argmin(1)[paired]
    for name in expected:
        if name != "labels":
            yield _judged(name, answer[name][partners], expected[name][paired], close)
