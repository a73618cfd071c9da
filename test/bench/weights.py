"""Times products with few rows, whose time should be that of reading their weights once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from subprocess import PIPE, Popen

import numpy as np
from harness import ROOT
from harness.daemon import Daemon
from harness.graphs import Array, Builder, normal
from harness.quantizers import quantize, quantize_in_blocks

from bench.timing import Runner, Table, interleave, quern_runner, wait_until_tuned

LAYERS, WIDTH, ROWS = 48, 2048, (1, 4)


def _layers(constant: Callable[[Builder, Array], str]) -> bytes:
    graph, weights = Builder(), normal(WIDTH, WIDTH) / np.float32(WIDTH**0.5)
    x = graph.input("x", ["rows", WIDTH])
    for layer in range(LAYERS):
        # Equal weights would be kept once, and stay in the cache.
        x = graph.node("MatMul", x, constant(graph, np.roll(weights, layer, 0)))
    return graph.model(x)


def _in_float16(graph: Builder, weights: Array) -> str:
    return graph.node("Cast", graph.constant(weights, np.float16), to=1)


def _in_int8(graph: Builder, weights: Array) -> str:
    scales = np.abs(weights).max(0) / 127
    stored = graph.constant(np.round(weights / scales), np.int8)
    return graph.node("DequantizeLinear", stored, graph.constant(scales), axis=1)


FORMS: dict[str, Callable[[], bytes]] = {
    "float16": partial(_layers, _in_float16),
    "int8, with float32 rows": partial(_layers, _in_int8),
    "int8, with int8 rows": lambda: quantize(_layers(Builder.constant), None),
    "4 bits, with float32 rows": lambda: quantize_in_blocks(_layers(Builder.constant)),
    "4 bits, with int8 rows": lambda: quantize_in_blocks(_layers(Builder.constant), 4),
}


@contextmanager
def _plain_reader(threads: int) -> Iterator[Runner]:
    """Its runs give the seconds for a gigabyte."""
    command = [str(ROOT / "bazel-bin/test/bench/bandwidth"), str(threads)]
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as reader:

        def run() -> float:
            assert reader.stdin
            assert reader.stdout
            print(file=reader.stdin, flush=True)
            return float(reader.stdout.readline())

        yield run


def beside_bandwidth(threads: int) -> None:
    table = Table(
        f"{LAYERS} layers of {WIDTH}x{WIDTH} with {threads} threads: weights read, and the share "
        "of the memory's bandwidth",
        *("Weights", "Size", "Bandwidth"),
        *(f"Rows: {rows}" for rows in ROWS),
    )
    for name, make in FORMS.items():
        with Daemon(f"--threads={threads}") as daemon, _plain_reader(threads) as read:
            daemon.load("layers", make())
            size = daemon.query("plan", "layers")["packed_weight_bytes"]
            runners = [quern_runner(daemon, "layers", {"x": normal(rows, WIDTH)}) for rows in ROWS]
            for run in runners:
                run()
            wait_until_tuned(daemon)
            gigabyte, *times = interleave([read, *runners], rounds=5)
        bandwidth, rates = 1 / gigabyte, [size / seconds / 1e9 for seconds in times]
        shares = (f"{rate:.1f} GB/s, {rate / bandwidth:.0%}" for rate in rates)
        table.row(name, f"{size >> 20} MiB", f"{bandwidth:.1f} GB/s", *shares)
