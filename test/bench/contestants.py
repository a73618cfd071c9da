"""Engines that take turns, each in a process of its own."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from harness import DIST
from harness.daemon import Daemon
from harness.graphs import Array
from harness.process import memory_bytes

from bench import peers
from bench.timing import engine_seconds, seconds_between_answers, wait_until_tuned, wall_seconds
from bench.workloads import Work

TURN_SECONDS = 0.06
SPAWN = multiprocessing.get_context("spawn")


def take_turn(run: Callable[[], float]) -> list[float]:
    """The first run refills the caches, and counts only if it is too long for that to matter."""
    if (first := run()) > 4 * TURN_SECONDS:
        return [first]
    times = [run()]
    while sum(times) < TURN_SECONDS:
        times.append(run())
    return times


def _silence() -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _convert(work: Work, scratch: Path) -> None:
    _silence()
    peers.convert_for_mnn(work, scratch)


def convert_for_mnn(work: Work, scratch: Path) -> None:
    """A failure shows when MNN loads the model."""
    (scratch / "model.mnn").unlink(missing_ok=True)
    process = SPAWN.Process(target=_convert, args=(work, scratch))
    process.start()
    process.join()


def _serve(
    pipe: Connection, name: str, work: Work, threads: int, scratch: Path, requests: int | None
) -> None:
    _silence()
    interpreter_bytes = memory_bytes(os.getpid(), "VmRSS")
    infer = (peers.PEERS | peers.DEFAULT_PEERS | peers.SIDE_BY_SIDE_PEERS)[name](
        work, threads, scratch
    )
    callers = [infer] * (threads if name in peers.SIDE_BY_SIDE_PEERS else 1)
    pipe.send((infer(), interpreter_bytes))
    while pipe.recv():
        if requests is None:
            pipe.send(take_turn(lambda: wall_seconds(infer)))
        else:
            pipe.send([seconds_between_answers(callers, requests)])


@dataclass
class Contestant:
    name: str
    threads: int
    process: int
    answer: Array
    turn: Callable[[], list[float]]
    # What its process holds for other reasons.
    base_bytes: int = 0
    times: list[float] = field(default_factory=list)
    client_times: list[float] = field(default_factory=list)

    def memory(self, figure: str) -> int:
        return memory_bytes(self.process, figure) - self.base_bytes


def start_peer(
    stack: ExitStack,
    name: str,
    work: Work,
    threads: int,
    scratch: Path,
    requests: int | None = None,
) -> Contestant | None:
    """Returns None if it cannot run the model. With `requests`, a turn is the mean of so many."""
    pipe, far_end = SPAWN.Pipe()
    process = SPAWN.Process(target=_serve, args=(far_end, name, work, threads, scratch, requests))
    process.start()
    far_end.close()
    stack.callback(process.join)
    stack.callback(process.kill)
    pid = process.pid
    assert pid is not None

    # It is frozen between its turns, or its idle workers would spin through the others'.
    def receive() -> Any:
        message = pipe.recv()
        os.kill(pid, signal.SIGSTOP)
        return message

    def turn() -> list[float]:
        os.kill(pid, signal.SIGCONT)
        pipe.send(True)
        return list(receive())

    try:
        answer, interpreter_bytes = receive()
    except EOFError:
        return None
    return Contestant(name, threads, pid, answer, turn, interpreter_bytes)


def quern_in(precision: str) -> str:
    """The name of the contestant."""
    return "Quern" if precision == "float32" else f"Quern in {precision}"


def start_quern(
    stack: ExitStack, work: Work, threads: int, dist: Path = DIST, precision: str = "float32"
) -> tuple[Contestant, Daemon]:
    daemon = stack.enter_context(Daemon(f"--threads={threads}", dist=dist))
    shapes = " ".join(f"{k}={','.join(map(str, v.shape))}" for k, v in work.inputs.items())
    declared = ["--shape", shapes] if work.declare_shapes else []
    daemon.query("load", work.file, "--name=model", f"--precision={precision}", *declared)
    answer = daemon.infer("model", work.inputs)[work.output]
    # Other shapes are tuned once they have run, while the daemon is idle.
    if not declared:
        wait_until_tuned(daemon)

    def turn() -> list[float]:
        client_times = []

        def run() -> float:
            before = engine_seconds(daemon, "model")
            client_times.append(wall_seconds(lambda: daemon.infer("model", work.inputs)))
            return engine_seconds(daemon, "model") - before

        times = take_turn(run)
        quern.client_times += client_times[-len(times) :]
        return times

    quern = Contestant(quern_in(precision), threads, daemon.process.pid, answer, turn)
    return quern, daemon
