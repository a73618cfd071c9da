"""Times engines side by side."""

import statistics
import time
from collections.abc import Callable, Sequence

from harness.daemon import Daemon
from harness.graphs import Arrays, relative_error
from harness.oracle import onnx_runtime

# Runs once and returns the seconds that count.
Runner = Callable[[], float]

TOLERANCE = 1e-4


def quern_runner(daemon: Daemon, name: str, inputs: Arrays) -> Runner:
    def run() -> float:
        before = daemon.statistics(name).compute_infer.ns
        daemon.infer(name, inputs)
        return float(daemon.statistics(name).compute_infer.ns - before) / 1e9

    return run


def wall_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def interleave(runners: Sequence[Runner], rounds: int, runs: int = 5) -> list[float]:
    """Returns each runner's median."""
    samples: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds):
        for runner, own in zip(runners, samples, strict=True):
            # The last engine's idle workers are still spinning, and this one's caches are cold.
            time.sleep(0.3)
            runner()
            runner()
            own.extend(runner() for _ in range(runs))
    return [statistics.median(own) for own in samples]


def beside_onnx_runtime(
    daemon: Daemon, names: Sequence[str], model: bytes, inputs: Arrays, threads: int, rounds: int
) -> tuple[list[float], float]:
    """Returns the seconds of ONNX Runtime and then of each loaded model, and the worst error."""
    session = onnx_runtime(model, threads)
    expected = session.run(None, dict(inputs))[0]
    error = max(
        relative_error(next(iter(daemon.infer(n, inputs).values())), expected) for n in names
    )
    if not error <= TOLERANCE:
        raise SystemExit(f"{names} differ from ONNX Runtime by {error:.2g} relative L2")
    peer = lambda: wall_seconds(lambda: session.run(None, dict(inputs)))  # noqa: E731
    return interleave([peer, *(quern_runner(daemon, n, inputs) for n in names)], rounds), error


class Table:
    """Prints Markdown, a row at a time."""

    def __init__(self, title: str, *headings: str) -> None:
        print(f"\n{title}\n")
        self.row(*headings)
        self.row(*("---" for _ in headings))

    def row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms"
