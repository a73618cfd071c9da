import argparse
import itertools
import statistics
import tempfile
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from harness import networks, zoo
from harness.daemon import Daemon
from harness.field import tokens
from harness.graphs import Builder, normal
from harness.zoo import RESNET_50

from bench import comparison, report
from bench.builds import compare_builds
from bench.engine import ROW_CHOICES, beside_targets
from bench.jobs import generating, listening, python_step
from bench.load import under_load
from bench.operators import time_operators
from bench.peers import PACKAGES
from bench.serving import overhead, tracing_overhead
from bench.sharing import crowd_in_little_memory, short_beside_long, stopping
from bench.state import keeping_state
from bench.throughput import many_clients
from bench.timing import Table, beside_onnx_runtime, ms, quern_runner, wall_seconds
from bench.weights import beside_bandwidth
from bench.workloads import FIELD, PER_SAMPLE, UNTUNED, WORKLOADS

IMAGE = {"image": normal(1, 3, 224, 224)}


def models(arguments: argparse.Namespace) -> None:
    print(f"One core's peak is {comparison.fma_peak() / 1e9:.0f} GFLOP/s.")
    table = Table("Engine time in ms", "Batch", "Threads", *report.HEADINGS)
    for batch, workload in itertools.product(arguments.batches, WORKLOADS):
        # These are there to show that the gains carry over, and one setting does for that.
        brief = workload.group in (PER_SAMPLE, UNTUNED, FIELD)
        if workload.name not in arguments.models or (batch > 1 and (brief or workload.only_batch)):
            continue
        threads = [max(arguments.threads)] if brief else arguments.threads
        with tempfile.TemporaryDirectory() as scratch:
            results = comparison.compare(
                workload, workload.only_batch or batch, threads, arguments.seconds, Path(scratch)
            )
        comparison.keep(results)
        for result in results:
            table.row(result.batch, result.threads, *report.cells(result))
    print(f"\n{report.fewer_bits(comparison.latest(), max(arguments.threads))}")


def serving(_: argparse.Namespace) -> None:
    overhead()
    tracing_overhead()


def load(_: argparse.Namespace) -> None:
    under_load()


def throughput(arguments: argparse.Namespace) -> None:
    chosen = [workload for workload in WORKLOADS if workload.name in arguments.models]
    many_clients(chosen, max(arguments.threads))


def sharing(_: argparse.Namespace) -> None:
    short_beside_long()
    crowd_in_little_memory()
    stopping()


def jobs(arguments: argparse.Namespace) -> None:
    for table in (generating, listening, python_step):
        table(max(arguments.threads))


def state(_: argparse.Namespace) -> None:
    keeping_state()


def engine(arguments: argparse.Namespace) -> None:
    beside_targets(arguments.rows, max(arguments.threads))


def operators(arguments: argparse.Namespace) -> None:
    time_operators(arguments.operators, max(arguments.threads))


def weights(arguments: argparse.Namespace) -> None:
    beside_bandwidth(max(arguments.threads))


def winograd(arguments: argparse.Namespace) -> None:
    table = Table(
        "3x3 layers, one thread, engine time for each layer",
        *("Layer", "In a row", "Algorithm", "ONNX Runtime", "Quern", "Speed-up", "Error"),
    )
    layers = [(56, 64), (28, 128), (14, 256), (56, 256)]
    with Daemon("--threads=1") as daemon:
        # A layer on its own also pays for both engines' layout conversions.
        for count, (size, channels) in itertools.product((8, 1), layers):
            graph = Builder()
            x = graph.input("x", [1, channels, size, size])
            for _ in range(count):
                x = graph.conv(x, channels, channels)
            daemon.load("layers", model := graph.model(x))
            algorithm = daemon.query("plan", "layers")["steps"][1]["algorithm"]
            inputs = {"x": normal(1, channels, size, size)}
            (peer, own), error = beside_onnx_runtime(
                daemon, "layers", model, inputs, arguments.rounds
            )
            times = ms(peer / count), ms(own / count), f"{peer / own:.2f}x"
            table.row(f"{size}x{size}x{channels}", count, algorithm, *times, f"{error:.0e}")


def loading(arguments: argparse.Namespace) -> None:
    table = Table(
        f"Loading {RESNET_50} with `quern load`, upload included",
        *("Start", "Load", "Trials", "First request", "Steady", "Ratio"),
    )
    file = zoo.fetch(RESNET_50) / "model.onnx"
    with tempfile.TemporaryDirectory() as data:
        for start in ["Cold", "Restart", "Restart", "Restart"]:
            with Daemon(f"--data-dir={data}", f"--threads={max(arguments.threads)}") as daemon:
                seconds = wall_seconds(partial(daemon.query, "load", file))
                run = quern_runner(daemon, "model", IMAGE)
                time.sleep(0.3)
                first = run()
                steady = statistics.median(run() for _ in range(21))
                trials = int(daemon.metric("quern_tuning_trials_total"))
                daemon.client.unload_model("model")
            times = ms(first), ms(steady), f"{first / steady:.2f}x"
            table.row(start, f"{seconds:.2f} s", trials, *times)


def arenas(_: argparse.Namespace) -> None:
    table = Table("Arenas of tuned models, batch 1", "Model", "Arena", "Lower bound", "Excess")
    with Daemon() as daemon:
        for name in [RESNET_50, "torchvision/mobilenet_v2", "torchvision/densenet121", "u-net"]:
            daemon.load("model", networks.read(name))
            plan = daemon.query("plan", "model")
            arena, bound = plan["arena_bytes"] / 2**20, plan["lower_bound_bytes"] / 2**20
            table.row(name, f"{arena:.2f} MiB", f"{bound:.2f} MiB", f"{arena / bound - 1:.1%}")


def planning(_: argparse.Namespace) -> None:
    table = Table("Planning and loading, medians", "Work", "Time")
    with Daemon() as daemon:
        daemon.load("model", networks.read(RESNET_50), tuning="cache")
        times = []
        for batch in range(2, 17):
            before = daemon.statistics("model").compute_input.ns
            daemon.infer("model", {"image": normal(batch, 3, 224, 224)})
            times.append((daemon.statistics("model").compute_input.ns - before) / 1e9)
        table.row("ResNet-50 at a new batch size, 2 to 16", ms(statistics.median(times)))
        table.row("The slowest of those, which repacks weights", ms(max(times)))

        def load_seconds(model: bytes) -> float:
            seconds = wall_seconds(partial(daemon.load, "long", model))
            daemon.client.unload_model("long")
            return seconds

        graphs = [networks.long_graph(nodes) for nodes in (10_000, 100_000)]
        small, large = map(
            statistics.median, zip(*([*map(load_seconds, graphs)] for _ in range(5)), strict=True)
        )
        table.row("Loading 10,000 nodes", ms(small))
        table.row("Loading 100,000 nodes", f"{ms(large)}, {large / small:.1f}x")


def lengths(_: argparse.Namespace) -> None:
    table = Table(
        "MiniLM with a new sequence length in every request",
        *("Requests", "Planning", "Running", "Planning adds", "Resident memory"),
    )
    random = np.random.default_rng(0)
    with Daemon() as daemon:
        daemon.query("load", zoo.fetch(zoo.MINILM) / "model.onnx")
        for count, length in enumerate(random.permutation(range(13, 513)), 1):
            daemon.infer("model", tokens(1, length))
            if count % 100 == 0:
                totals = daemon.statistics("model")
                planned, run = totals.compute_input.ns / 1e9, totals.compute_infer.ns / 1e9
                table.row(
                    count,
                    f"{planned:.2f} s",
                    f"{run:.2f} s",
                    f"{planned / run:.1%}",
                    f"{daemon.resident_bytes() / 2**20:.0f} MiB",
                )


def main() -> None:
    sections = {
        section.__name__: section
        for section in (
            models,
            operators,
            weights,
            engine,
            serving,
            load,
            throughput,
            sharing,
            jobs,
            state,
            winograd,
            loading,
            arenas,
            planning,
            lengths,
        )
    }
    names = [workload.name for workload in WORKLOADS]
    parser = argparse.ArgumentParser(
        "./dev bench", description="Times Quern beside ONNX Runtime, OpenVINO and MNN."
    )
    parser.add_argument("--only", nargs="*", choices=sections, default=sections)
    parser.add_argument(
        "--models", nargs="+", choices=names, default=names, metavar="MODEL", help=", ".join(names)
    )
    parser.add_argument(
        "--rows",
        nargs="+",
        choices=ROW_CHOICES,
        default=ROW_CHOICES,
        metavar="ROW",
        help=f"of the engine section: {', '.join(ROW_CHOICES)}",
    )
    parser.add_argument(
        "--operators", nargs="+", metavar="OPERATOR", help="such as Gather, or com.microsoft.Gelu"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--seconds", type=float, default=10, help="of turns, for a model and batch")
    parser.add_argument("--rounds", type=int, default=7, help="of turns, for a Winograd layer")
    parser.add_argument(
        "--beside",
        type=Path,
        metavar="DIST",
        help="instead, time the models beside this other build of Quern",
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help="then redraw the docs from the latest result for each model",
    )
    arguments = parser.parse_args()
    with Daemon() as daemon:
        processor = daemon.query("devices")["devices"][0]["description"]
    print(
        processor, *(f"{name} {version(package)}" for name, package in PACKAGES.items()), sep="; "
    )
    if arguments.beside:
        chosen = [workload for workload in WORKLOADS if workload.name in arguments.models]
        compare_builds(arguments.beside, chosen, max(arguments.threads), arguments.seconds)
        return
    for name in arguments.only:
        sections[name](arguments)
    if arguments.publish:
        report.publish(comparison.latest())


if __name__ == "__main__":
    main()
