"""Times each ONNX operator that Quern has, alone, beside ONNX Runtime."""

import re
import statistics
import subprocess
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from harness import ROOT
from harness.daemon import Daemon
from harness.graphs import Arrays, relative_error
from tritonclient.utils import InferenceServerException

from bench.operator_cases import CASES
from bench.operator_models import Case
from bench.timing import Runner, Table, quern_runner, wall_seconds

# An operator may take this many times ONNX Runtime's time, and then these seconds.
MAX_RATIO, ALLOWANCE = 2, 50e-6
ROUNDS, RUNS = 7, 3


def registered_operators() -> list[str]:
    """The importer's own list. Those outside the standard domain have theirs as a prefix."""
    page = subprocess.check_output([ROOT / "bazel-bin/tools/list_operators"], text=True)
    return [
        name if domain == "ai.onnx" else f"{domain}.{name}"
        for domain, names in re.findall(r"## (\S+)\n\n([^#]*)", page)
        for name in re.findall(r"\w+", names)
    ]


def _session(model: bytes, threads: int) -> Any:
    """None if ONNX Runtime lacks the operator in this type."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Its workers would otherwise spin on through Quern's turn. Quern's stop after a request too.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except (errors.NotImplemented, errors.Fail, errors.InvalidGraph):
        return None


def _peer_seconds(session: Any, inputs: Arrays) -> float:
    # Quern's inputs have just arrived, so the peer's too are new copies.
    fresh = {name: array.copy() for name, array in inputs.items()}
    return wall_seconds(partial(session.run, None, fresh))


def _is_behind(own: float, *peer: float) -> bool:
    return any(own > MAX_RATIO * seconds + ALLOWANCE for seconds in peer)


def _medians(runners: Sequence[Runner], rounds: int) -> list[float]:
    samples: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds):
        for runner, own in zip(runners, samples, strict=True):
            runner()
            own.extend(runner() for _ in range(RUNS))
    return [statistics.median(own) for own in samples]


def _kernels(daemon: Daemon) -> str:
    plan = daemon.query("plan", "operator", "--last")
    stages = [plan, *plan["later_plans"]]
    names = [step["algorithm"].removeprefix("cpu/") for stage in stages for step in stage["steps"]]
    return ", ".join(dict.fromkeys(names)) or "none"


def _check(case: Case, answers: Arrays, session: Any, inputs: Arrays) -> None:
    for (name, actual), expected in zip(answers.items(), session.run(None, inputs), strict=True):
        if case.tolerance is None:
            continue
        if actual.shape != expected.shape:
            raise RuntimeError(f"{name} has the shape {actual.shape}, not {expected.shape}")
        if expected.dtype == object:
            if [text.decode() for text in actual.flat] != list(expected.flat):
                raise RuntimeError(f"{name} has other strings than the peer's")
            continue
        error = relative_error(np.asarray(actual, np.float64), expected)
        if not error <= case.tolerance:
            raise RuntimeError(f"{name} is {error:.2g} from the peer's")


def _seconds(daemon: Daemon, case: Case, threads: int) -> list[float]:
    """Quern's, and then the peer's if it has the operator."""
    model, inputs = case.build()
    daemon.load("operator", model)
    runners = [quern_runner(daemon, "operator", inputs)]
    if session := _session(model, threads):
        _check(case, daemon.infer("operator", inputs), session, inputs)
        runners.append(partial(_peer_seconds, session, inputs))
    return _medians(runners, ROUNDS)


def time_operators(chosen: Sequence[str] | None, threads: int) -> None:
    registered = registered_operators()
    if missing := set(chosen or registered) - {case.operator for case in CASES}:
        raise SystemExit(f"bench/operator_cases/ has no case for {', '.join(sorted(missing))}")
    headings = ("Operator", "Case", "ONNX Runtime", "Quern", "Ratio", "Kernels", "")
    table = Table(f"Single operators with {threads} threads, engine time in ms", *headings)
    ratios, behind, failures = [], 0, []
    with Daemon(f"--threads={threads}") as daemon:
        for case in sorted(CASES, key=lambda case: case.operator):
            if case.operator not in (chosen or registered):
                continue
            try:
                own, *peer = _seconds(daemon, case, threads)
            except (RuntimeError, InferenceServerException) as failure:
                # One failure should not cost the figures of the rows after it.
                failures.append(f"{case.operator}, {case.label}: {failure}")
                continue
            ratios += [own / seconds for seconds in peer]
            is_behind = _is_behind(own, *peer)
            behind += is_behind
            table.row(
                case.operator,
                case.label,
                f"{peer[0] * 1e3:.3f}" if peer else "lacks it",
                f"{own * 1e3:.3f}",
                f"{ratios[-1]:.2f}" if peer else "",
                _kernels(daemon),
                "BEHIND" * is_behind,
            )
    mean = statistics.geometric_mean(ratios)
    print(
        f"\nIn {len(ratios)} cases that both run, Quern takes {mean:.2f} times as long, "
        f"as a geometric mean. In {behind} it takes over {MAX_RATIO} times as long "
        f"plus {ALLOWANCE * 1e6:.0f} microseconds."
    )
    if failures:
        raise SystemExit("\n".join(failures))
