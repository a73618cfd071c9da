"""Requests a second from eight clients, beside peers that pay nothing for serving."""

import statistics
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness.daemon import Daemon

from bench.calls import connected, request_bytes
from bench.comparison import judge
from bench.contestants import Contestant, start_peer, start_quern
from bench.peers import ONNX_RUNTIME, OPENVINO, SIDE_BY_SIDE_PEERS
from bench.timing import Table, seconds_between_answers
from bench.workloads import CLASSIC, PER_SAMPLE, UNTUNED, Work, Workload

CLIENTS, ROUNDS, TURN_SECONDS = 8, 5, 0.6
# Below this, the clients' own work on the same cores decides the figure.
LEAST_SECONDS = 0.005
APART = "A daemon for each core"


def _serve_from(
    stack: ExitStack, contestant: Contestant, daemons: list[Daemon], work: Work, requests: int
) -> None:
    """Makes its turns those of the clients together."""
    request = request_bytes("model", work.inputs)
    calls = [partial(stack.enter_context(connected(each.address)), request) for each in daemons]
    callers = [calls[i % len(calls)] for i in range(CLIENTS)]
    contestant.turn = lambda: [seconds_between_answers(callers, requests)]


def _rates(workload: Workload, threads: int, scratch: Path) -> dict[str, float]:
    work = workload.prepare(workload.only_batch or 1, scratch)
    with ExitStack() as stack:
        quern, daemon = start_quern(stack, work, threads)
        alone = statistics.median(quern.turn())
        if alone < LEAST_SECONDS:
            return {}
        requests = CLIENTS * max(1, round(TURN_SECONDS / alone / CLIENTS))
        _serve_from(stack, quern, [daemon], work, requests)
        field = [quern]
        if workload.group == CLASSIC:
            singles = [start_quern(stack, work, 1) for _ in range(threads)]
            field.append(singles[0][0])
            field[-1].name = APART
            _serve_from(stack, field[-1], [single for _, single in singles], work, requests)
        names = [ONNX_RUNTIME, OPENVINO, *SIDE_BY_SIDE_PEERS]
        field += filter(
            None, (start_peer(stack, n, work, threads, scratch, requests) for n in names)
        )
        errors, tolerance = judge(workload.name, {each.name: each for each in field}, work)
        field = [each for each in field if errors[each.name] <= tolerance]
        for _ in range(ROUNDS):
            for contestant in field:
                contestant.times += contestant.turn()
    return {contestant.name: 1 / statistics.median(contestant.times) for contestant in field}


def many_clients(workloads: list[Workload], threads: int) -> None:
    table = Table(
        f"Requests a second from {CLIENTS} clients, on {threads} cores",
        *("Model", "Quern", "Best peer", "Its setting", "Speed-up", "Over a daemon for each core"),
    )
    speed_ups = []
    for workload in workloads:
        if workload.group in (PER_SAMPLE, UNTUNED):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            rates = _rates(workload, threads, Path(scratch))
        if not rates:
            continue
        own, apart = rates.pop("Quern"), rates.pop(APART, None)
        best = max(rates, key=lambda name: rates[name])
        speed_ups.append(own / rates[best])
        figures = f"{own:.1f}", f"{rates[best]:.1f}", best, f"{speed_ups[-1]:.2f}x"
        table.row(workload.name, *figures, f"{own / apart:.2f}x" if apart else "")
    if speed_ups:
        print(f"\nThe geometric mean is {statistics.geometric_mean(speed_ups):.2f}x.")
