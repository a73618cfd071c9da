"""How requests bear on each other: in time, in memory, and when they are abandoned."""

import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import numpy as np
from harness import long_kernels, networks, zoo
from harness.daemon import Daemon
from harness.graphs import Array, normal
from harness.transports import TRANSPORTS, negation, status_of
from tritonclient.utils import InferenceServerException

from bench.calls import connected, request_bytes
from bench.timing import Table, ms, wall_seconds

SHORT_REQUESTS, PAUSE_SECONDS = 600, 0.02
CROWD, REQUEST_MIB, LIMIT_MIB = 20, 100, 512
CANCELLATIONS = 5


def _beside(short: Callable[[], object], others: list[Callable[[], object]]) -> list[str]:
    """The short calls come at random times, and the others one after another."""
    done, chance = threading.Event(), random.Random(0)

    def repeat(other: Callable[[], object]) -> list[float]:
        times = []
        while not done.is_set():
            times.append(wall_seconds(other))
        return times

    with ThreadPoolExecutor() as pool:
        streams = pool.map(repeat, others)
        latencies = []
        for _ in range(SHORT_REQUESTS):
            time.sleep(chance.expovariate(1 / PAUSE_SECONDS))
            latencies.append(wall_seconds(short))
        done.set()
        theirs = [seconds for stream in streams for seconds in stream]
    percentiles = np.percentile(latencies, [50, 90, 99])
    return [*map(ms, percentiles), ms(statistics.median(theirs)) if theirs else ""]


def short_beside_long() -> None:
    table = Table(
        "A short model's latency at the client",
        *("Beside", "Median", "90th percentile", "99th", "The other's median"),
    )
    with Daemon() as daemon, connected(daemon.address) as method:
        daemon.load("short", networks.u_net(32, 24, 2), shapes="image=1,3,32,32")
        daemon.load("long", networks.read(zoo.RESNET_50), shapes="image=7,3,224,224")
        short = partial(method, request_bytes("short", {"image": normal(1, 3, 32, 32)}))
        long = partial(method, request_bytes("long", {"image": normal(7, 3, 224, 224)}))
        print(f"The long request takes {ms(min(wall_seconds(long) for _ in range(3)))} alone.")

        def load_anew() -> None:
            daemon.query("cache", "clear")
            daemon.query("load", zoo.fetch(zoo.RESNET_50) / "model.onnx")

        table.row("Nothing", *_beside(short, []))
        table.row("A client of the long one", *_beside(short, [long]))
        table.row("Four of those", *_beside(short, [long] * 4))
        table.row("Loading and tuning ResNet-50", *_beside(short, [load_anew]))


def crowd_in_little_memory() -> None:
    table = Table(
        f"{CROWD} requests of {REQUEST_MIB} MiB at once, with a limit of {LIMIT_MIB} MiB",
        *("Transport", "Peak resident", "Outcomes"),
    )
    x = normal(REQUEST_MIB << 18)

    # Triton's client takes so long to serialize one that few would be under way at once.
    request = request_bytes("m", {"x": x})

    def as_bytes(daemon: Daemon, _: Array) -> object:
        with connected(daemon.address) as method:
            return method(request)

    def as_streamed_bytes(daemon: Daemon, _: Array) -> object:
        with connected(daemon.address, streaming=True) as method:
            return list(method(iter([request]), metadata=[("triton_grpc_error", "true")]))

    def outcome(send: Callable[[], object]) -> str:
        try:
            send()
        except InferenceServerException as error:
            return status_of(error)
        except grpc.RpcError as error:
            return str(error.code().name)
        return "OK"

    for name, send in {**TRANSPORTS, "gRPC": as_bytes, "A gRPC stream": as_streamed_bytes}.items():
        flags = f"--memory-limit={LIMIT_MIB}MiB", "--allow-client-shm"
        with Daemon(*flags) as daemon, ThreadPoolExecutor(CROWD) as pool:
            daemon.load("m", negation())
            outcomes = Counter(pool.map(outcome, [partial(send, daemon, x)] * CROWD))
            counts = ", ".join(f"{count} {status}" for status, count in sorted(outcomes.items()))
            table.row(name, f"{daemon.peak_resident_bytes() / 2**20:.0f} MiB", counts)


def stopping() -> None:
    table = Table(
        f"From a cancellation to the end of a long kernel, {CANCELLATIONS} times",
        *("Kernel", "Median", "Most"),
    )
    with Daemon("--tuning=heuristic") as daemon, connected(daemon.address) as method:

        def ended(name: str) -> int:
            return int(daemon.statistics(name).fail.count + daemon.statistics(name).success.count)

        for make in long_kernels.LONG:
            name, (model, inputs) = make.__name__, make()
            daemon.load(name, model)
            request, delays = request_bytes(name, inputs), []
            for turn in range(CANCELLATIONS):
                call = method.future(request)
                time.sleep(0.8 + 0.07 * turn)
                if not call.cancel():
                    raise SystemExit(f"{name} ended before it was cancelled: {call.code()}")
                start = time.perf_counter()
                while ended(name) == turn:
                    time.sleep(0.001)
                delays.append(time.perf_counter() - start)
            table.row(name.replace("_", " "), ms(statistics.median(delays)), ms(max(delays)))
            daemon.client.unload_model(name)
