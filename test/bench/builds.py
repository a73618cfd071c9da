"""Times this build beside another, such as the last release."""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import DIST

from bench.contestants import start_quern
from bench.timing import Table, ms
from bench.workloads import Workload

# Each daemon tunes for itself and gets other pages, which moves its time by several percent.
DAEMONS = 3


def compare_builds(other: Path, workloads: list[Workload], threads: int, seconds: float) -> None:
    table = Table(
        f"Engine time with {threads} threads, the mean of {DAEMONS} daemons' medians",
        *("Model", str(other), "This build", "Ratio"),
    )
    for workload in workloads:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            work = workload.prepare(workload.only_batch or 1, Path(scratch))
            field = [start_quern(stack, work, threads, dist)[0] for dist in [other, DIST] * DAEMONS]
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                for contestant in field:
                    contestant.times += contestant.turn()
        medians = [statistics.median(contestant.times) for contestant in field]
        theirs, ours = statistics.mean(medians[::2]), statistics.mean(medians[1::2])
        table.row(workload.name, ms(theirs), ms(ours), f"{ours / theirs:.3f}")
