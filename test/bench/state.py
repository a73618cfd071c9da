"""What it costs to keep a model's variables in the data folder."""

import statistics
import tempfile

import numpy as np
from harness.daemon import Daemon
from harness.graphs import Builder

from bench.calls import connected
from bench.load import CLIENTS, WIDTH, closed_loop, request_for
from bench.timing import Table

ROUNDS = 5
SIZES = {"4 bytes": 1, "16 KiB": 1 << 12, "1 MiB": 1 << 18, "64 MiB": 1 << 24}


def accumulator(size: int) -> bytes:
    """Every request changes every element of its variable."""
    graph = Builder()
    variable = graph.quern("Variable", graph.constant(np.zeros(size)))
    step = graph.node("ReduceMax", graph.input("x", [1, WIDTH]), keepdims=0)
    return graph.model(graph.node("ReduceMax", graph.quern("AddUpdate", variable, step)))


def keeping_state() -> None:
    table = Table(
        f"Requests a second that update a variable, with {CLIENTS} clients",
        *("Variable", "In memory", "With --data-dir", "Share"),
    )
    request = request_for("model")
    with (
        tempfile.TemporaryDirectory() as data,
        Daemon() as plain,
        Daemon(f"--data-dir={data}") as keeping,
        connected(plain.address) as ask_plain,
        connected(keeping.address) as ask_keeping,
    ):
        for name, size in SIZES.items():
            for daemon in (plain, keeping):
                daemon.load("model", accumulator(size))
            rounds = [
                [closed_loop(method, request) for method in (ask_plain, ask_keeping)]
                for _ in range(ROUNDS)
            ]
            in_memory, kept = map(statistics.median, zip(*rounds, strict=True))
            table.row(name, f"{in_memory:.0f}", f"{kept:.0f}", f"{kept / in_memory:.0%}")
