"""Measures what the engine costs apart from its kernels, beside the target for each cost."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import networks, zoo
from harness.daemon import Daemon
from harness.field import smollm2_request, tokens
from harness.graphs import Arrays, normal

from bench.timing import Table, interleave, ms, quern_runner, wait_until_tuned

# Starts a daemon with these flags, on the benchmark's threads.
Start = Callable[..., Daemon]

# These lie in the size class from 65 to 128, and so does a cache that is one token shorter.
FIRST_LENGTH, NEW_LENGTHS = 96, range(68, 128, 3)
WIDTH = 2048
# Two daemons with the same settings differ by up to this much.
NOISE = 0.1


class Figure(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool


def _time_figure(work: str, seconds: float, target: float, remark: str = "") -> Figure:
    return Figure(work, ms(seconds) + (remark and f" ({remark})"), ms(target), seconds <= target)


def _load(daemon: Daemon, source: str, *options: str) -> None:
    daemon.query("load", zoo.fetch(source) / "model.onnx", "--name=model", *options)


def _planning_seconds(daemon: Daemon, request: Arrays) -> float:
    before = daemon.statistics("model").compute_input.ns
    daemon.infer("model", request)
    return float(daemon.statistics("model").compute_input.ns - before) / 1e9


def _steady_seconds(daemon: Daemon, request: Arrays) -> float:
    daemon.infer("model", request)
    wait_until_tuned(daemon)
    return interleave([quern_runner(daemon, "model", request)], rounds=2)[0]


def _planning(
    start: Start, work: str, target: float, source: str, requests: Iterable[Arrays]
) -> Iterator[Figure]:
    """The first request pays for the outlines and their tuning, and is not counted."""
    first, *others = requests
    with start() as daemon:
        _load(daemon, source)
        daemon.infer("model", first)
        wait_until_tuned(daemon)
        daemon.infer("model", first)
        times = [_planning_seconds(daemon, request) for request in others]
    remark = f"the median of {len(times)}; at worst {ms(max(times))}"
    yield _time_figure(work, statistics.median(times), target, remark)


def planning_minilm(start: Start) -> Iterator[Figure]:
    requests = (tokens(1, length) for length in (FIRST_LENGTH, *NEW_LENGTHS))
    work = "Planning a new length inside a size class: MiniLM"
    return _planning(start, work, 0.5e-3, zoo.MINILM, requests)


def planning_smollm2(start: Start) -> Iterator[Figure]:
    requests = (smollm2_request(length - 1, length) for length in (FIRST_LENGTH, *NEW_LENGTHS))
    work = "Planning a new length inside a size class: SmolLM2 with its cache"
    return _planning(start, work, 1.5e-3, zoo.SMOLLM2, requests)


def planning_detector(start: Start) -> Iterator[Figure]:
    work = "All the planning in one Faster R-CNN request, on a new photograph"
    return _planning(start, work, 4e-3, zoo.FASTER_R_CNN, zoo.real_inputs(zoo.FASTER_R_CNN))


def first_request(start: Start) -> Iterator[Figure]:
    request, idle_seconds = tokens(1, 40), 2
    with start() as daemon:
        _load(daemon, zoo.MINILM, f"--plan-idle-time={idle_seconds}s")
        run = quern_runner(daemon, "model", request)
        first = run()
        steady = _steady_seconds(daemon, request)
        time.sleep(3 * idle_seconds)
        after_idling = run()
        # The weights are packed by now, so a request in a new size class pays for one outline.
        outline = statistics.median(
            _planning_seconds(daemon, tokens(1, length)) for length in (12, 24, 100, 200, 400)
        )
    remark = f"steady {ms(steady)}, an outline {ms(outline)}"
    for work, seconds in {"A first request": first, "The first after idling": after_idling}.items():
        yield _time_figure(f"{work}: MiniLM, 40 tokens", seconds, 2 * steady + outline, remark)


def _cpu_seconds(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    user, system = map(int, fields[11:13])
    return (user + system) / os.sysconf("SC_CLK_TCK")


def tuning(start: Start) -> Iterator[Figure]:
    """The same requests are sent twice. The second pass tunes nothing, and is subtracted."""
    requests = [{"x": normal(1, 3, 480, width)} for width in range(352, 992, 32)]
    with start() as daemon:
        _load(daemon, zoo.OCR_DETECTION)
        wait_until_tuned(daemon)

        def one_pass() -> float:
            before = _cpu_seconds(daemon)
            for request in requests:
                daemon.infer("model", request)
                # Tuning starts only when the daemon is quiet.
                time.sleep(0.1)
            wait_until_tuned(daemon)
            return _cpu_seconds(daemon) - before

        trials = daemon.metric("quern_tuning_trials_total")
        seconds = one_pass() - one_pass()
        trials = daemon.metric("quern_tuning_trials_total") - trials
    work = f"Tuning caused by {len(requests)} image widths through PP-OCR's detector"
    measured = f"{seconds:.1f} CPU-seconds ({trials:.0f} trials)"
    yield Figure(work, measured, "10 CPU-seconds", seconds <= 10)


def peak_memory(start: Start) -> Iterator[Figure]:
    layers, target = 32, 1.25
    weight_bytes = layers * WIDTH * WIDTH * 4

    def figure(daemon: Daemon, route: str) -> Figure:
        peak = daemon.peak_resident_bytes()
        # A model that failed to load would look thrifty.
        daemon.infer("model", {"x": normal(1, WIDTH)})
        return Figure(
            f"Peak memory while loading {weight_bytes >> 20} MiB of weights {route}",
            f"{peak >> 20} MiB ({peak / weight_bytes:.2f} times the weights)",
            f"{int(target * weight_bytes) >> 20} MiB",
            peak <= target * weight_bytes,
        )

    with tempfile.TemporaryDirectory() as repository:
        file = Path(repository, "model/1/model.onnx")
        file.parent.mkdir(parents=True)
        file.write_bytes(networks.perceptron(WIDTH, layers))
        with start() as daemon:
            daemon.query("load", file)
            yield figure(daemon, "with `quern load`")
        with start(f"--model-repository={repository}") as daemon:
            yield figure(daemon, "from a repository")


def restart(start: Start) -> Iterator[Figure]:
    request, times = {"image": normal(1, 3, 224, 224)}, []
    with tempfile.TemporaryDirectory() as data:
        with start(f"--data-dir={data}") as daemon:
            _load(daemon, zoo.RESNET_50)
            daemon.infer("model", request)
            wait_until_tuned(daemon)
        for _ in range(5):
            started = time.perf_counter()
            with start(f"--data-dir={data}") as daemon:
                daemon.infer("model", request)
                times.append(time.perf_counter() - started)
    work = "From a restart to ResNet-50's first answer, with `--data-dir`"
    remark = f"the median of {len(times)}; at worst {ms(max(times))}"
    yield _time_figure(work, statistics.median(times), 0.3, remark)


def memory_limit(start: Start) -> Iterator[Figure]:
    with (
        tempfile.TemporaryDirectory() as folder,
        start("--memory-limit=400MiB") as tight,
        start() as roomy,
    ):
        file = Path(folder, "model.onnx")
        file.write_bytes(networks.perceptron(WIDTH, 16))
        for daemon in (tight, roomy):
            daemon.query("load", file)
        request = {"x": normal(1, WIDTH)}
        runners = [quern_runner(daemon, "model", request) for daemon in (tight, roomy)]
        limited, free = interleave(runners, rounds=5)
    work = f"Sixteen {WIDTH}x{WIDTH} layers under `--memory-limit 400MiB`"
    target = f"{ms(free)} as with room, give or take {NOISE:.0%}"
    yield Figure(work, ms(limited), target, limited <= free * (1 + NOISE))


def profile(start: Start) -> Iterator[Figure]:
    file = zoo.fetch(zoo.FASTER_R_CNN) / "inputs0.npz"
    with start() as daemon:
        _load(daemon, zoo.FASTER_R_CNN)
        engine = _steady_seconds(daemon, dict(np.load(file)))
        total = daemon.query("profile", "model", "--request", file)["seconds"]
    apart = abs(total / engine - 1)
    work = "A profile's total against the request's engine time: Faster R-CNN"
    yield Figure(work, f"{apart:.0%} apart ({ms(total)}, {ms(engine)})", "15% apart", apart <= 0.15)


ROWS: dict[str, Callable[[Start], Iterator[Figure]]] = {
    "planning-minilm": planning_minilm,
    "planning-smollm2": planning_smollm2,
    "planning-detector": planning_detector,
    "first-request": first_request,
    "tuning": tuning,
    "peak-memory": peak_memory,
    "restart": restart,
    "memory-limit": memory_limit,
    "profile": profile,
}
# `planning` stands for the three rows that begin with it.
ROW_CHOICES = ["planning", *ROWS]


def beside_targets(rows: Sequence[str], threads: int) -> None:
    table = Table(f"The engine with {threads} threads", "Work", "Measured", "At most", "Verdict")
    for name, measure in ROWS.items():
        if not name.startswith(tuple(rows)):
            continue
        try:
            for *cells, met in measure(partial(Daemon, f"--threads={threads}")):
                table.row(*cells, "met" if met else "MISSED")
        except RuntimeError as refusal:
            # One refusal should not cost the figures of the rows after it.
            table.row(name, " ".join(str(refusal).split()), "", "FAILED")
