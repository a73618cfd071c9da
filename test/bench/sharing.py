"""How requests bear on each other: in time, in memory, and when they are abandoned."""

import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from harness import long_kernels, networks, zoo
from harness.daemon import Daemon
from harness.graphs import normal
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
        calls = []
        for model, batch in [("torchvision/shufflenet_v2_x1_0", 1), (zoo.RESNET_50, 12)]:
            name = f"batch{batch}"
            daemon.load(name, networks.read(model), shapes=f"image={batch},3,224,224")
            calls.append(
                partial(method, request_bytes(name, {"image": normal(batch, 3, 224, 224)}))
            )
        short, long = calls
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

    def outcome(send: Callable[[], object]) -> str:
        try:
            send()
        except InferenceServerException as error:
            return status_of(error)
        return "OK"

    for name, send in TRANSPORTS.items():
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
                time.sleep(0.5 + 0.07 * turn)
                if not call.cancel():
                    raise SystemExit(f"{name} ended before it was cancelled: {call.code()}")
                start = time.perf_counter()
                while ended(name) == turn:
                    time.sleep(0.001)
                delays.append(time.perf_counter() - start)
            table.row(name.replace("_", " "), ms(statistics.median(delays)), ms(max(delays)))
            daemon.client.unload_model(name)
