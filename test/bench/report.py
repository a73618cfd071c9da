"""Draws the comparison's tables and chart, and puts them into the manual and the README."""

import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import ROOT

from bench.comparison import Result
from bench.contestants import quern_in
from bench.peers import MNN, ONNX_RUNTIME, ONNX_RUNTIME_DEFAULT, OPENVINO, OPENVINO_DEFAULT, PEERS
from bench.workloads import CLASSIC, FIELD, MORE, PER_SAMPLE, UNTUNED, WORKLOADS

ENGINES = [*PEERS, "Quern"]
HEADINGS = ["Model", *ENGINES, "Speed-up", "Over MNN", "At the client", "Of peak", "Error"]


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f}"


def _ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}\N{MULTIPLICATION SIGN}"


def _time(result: Result, engine: str) -> str:
    if engine not in result.seconds:
        return "fails"
    text = _ms(result.seconds[engine])
    return f"({text}, error {result.errors[engine]:.0e})" if engine in result.wrong else text


def cells(result: Result) -> list[str]:
    return [
        result.workload,
        *(_time(result, engine) for engine in ENGINES),
        f"**{_ratio(result.speed_up())}**",
        _ratio(result.speed_up(MNN)),
        _ms(result.client_seconds),
        f"{result.share_of_peak:.0%}" if result.share_of_peak else "",
        f"{result.errors['Quern']:.0e}",
    ]


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


def _mean(results: Sequence[Result], *peers: str) -> str:
    return _ratio(statistics.geometric_mean(r.speed_up(*peers) or 0 for r in results))


def fewer_bits(results: Sequence[Result], threads: int) -> str:
    """Each figure in reduced precision, and each peer's that is not exact, beside its error."""
    contests = [
        ("tf32", "The faster in float32", (ONNX_RUNTIME, OPENVINO)),
        ("bfloat16", OPENVINO_DEFAULT, (OPENVINO_DEFAULT,)),
        ("float32", ONNX_RUNTIME_DEFAULT, (ONNX_RUNTIME_DEFAULT,)),
    ]
    by_name = {r.workload: r for r in results if (r.batch, r.threads) == (1, threads)}
    rows, means = [], ""
    for precision, title, peers in contests:
        own, gains = quern_in(precision), []
        for workload in WORKLOADS:
            result = by_name.get(workload.name)
            if not result or own not in result.seconds or not result.speed_up(*peers):
                continue
            gain = result.speed_up(*peers, own=own) or 0
            gains += [gain] * (workload.group == CLASSIC)
            rows.append(
                [
                    workload.name,
                    "as in the file" if precision == "float32" else f"`{precision}`",
                    _ms(result.seconds[own]),
                    f"{result.errors[own]:.0e}",
                    title,
                    _ms(gain * result.seconds[own]),
                    f"{result.errors[peers[0]]:.0e}" if len(peers) == 1 else "",
                    f"**{_ratio(gain)}**",
                ]
            )
        if gains:
            mean = _ratio(statistics.geometric_mean(gains))
            means += (
                f"\nWith `{precision}`, the geometric mean of the classic networks is **{mean}**.\n"
            )
    headings = ["Model", "Precision", "Quern", "Error", "Peer", "Its time", "Its error", "Speed-up"]
    return _table(headings, rows) + means


def _chart(results: Sequence[Result], file: Path) -> None:
    from matplotlib import figure, rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "quern"}):
        chart = figure.Figure(figsize=(8, 0.55 * len(results) + 1), layout="constrained")
        axes = chart.subplots()
        for i, (peer, colour) in enumerate(
            zip(PEERS, ["#2a6f97", "#89c2d9", "#b8b8b8"], strict=True)
        ):
            known = [(y, gain) for y, r in enumerate(results) if (gain := r.speed_up(peer))]
            positions, gains = [y + 0.28 * (i - 1) for y, _ in known], [gain for _, gain in known]
            bars = axes.barh(positions, gains, 0.28, color=colour, label=f"over {peer}")
            axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(results)), [result.workload for result in results])
        axes.invert_yaxis()
        axes.set_xlabel("Quern's speed-up at two threads and batch 1")
        axes.spines[["top", "right"]].set_visible(False)
        chart.legend(loc="outside upper center", ncols=3, frameon=False)
        chart.savefig(file, metadata={"Date": None, "Creator": None})


def _replace(file: Path, name: str, text: str) -> None:
    pattern = rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
    page, count = re.subn(pattern, lambda match: match[1] + text + match[2], file.read_text())
    if count != 1:
        raise SystemExit(f"{file} has no place for the table {name}")
    file.write_text(page)


def publish_field(rows: Sequence[Result]) -> None:
    mean = f"\nThe geometric mean is **{_mean(rows)}**.\n"
    full = _table(
        [*HEADINGS[:8], "In reference kernels", "Error"],
        ([*cells(r)[:8], f"{r.share_in_reference_kernels:.1%}", cells(r)[-1]] for r in rows),
    )
    _replace(ROOT / "docs/benchmarks.md", "the field", full + mean)
    link = "[models as people download them](docs/benchmarks.md#models-as-people-have-them)"
    brief = f"On {len(rows)} {link}, the geometric mean is **{_mean(rows)}**.\n"
    _replace(ROOT / "README.md", "published models", brief)


def publish(results: Sequence[Result]) -> None:
    by_key = {(r.workload, r.batch, r.threads): r for r in results}

    def select(batch: int, threads: int, *groups: str) -> list[Result]:
        keys = ((w.name, batch, threads) for w in WORKLOADS if w.group in groups)
        if chosen := [by_key[key] for key in keys if key in by_key]:
            return chosen
        raise SystemExit(f"nothing of {groups} has been timed at batch {batch}, {threads} threads")

    def timings(rows: Sequence[Result], summary: str = "") -> str:
        return _table(HEADINGS, map(cells, rows)) + (summary and f"\n{summary}\n")

    headline, others = select(1, 2, CLASSIC, MORE), select(1, 2, UNTUNED)
    per_sample = select(32, 2, PER_SAMPLE)
    publish_field(select(1, 2, FIELD))
    mean = f"The geometric mean of the first seven is **{_mean(select(1, 2, CLASSIC))}**."
    memory = (
        [
            r.workload,
            *(str(r.peak_bytes[e] >> 20) if e in r.peak_bytes else "" for e in ENGINES),
            str(r.resident_bytes >> 20),
        ]
        for r in headline
    )
    sections = {
        "two threads": timings(headline, mean),
        "one thread": timings(select(1, 1, CLASSIC, MORE)),
        "batch 8, two threads": timings(select(8, 2, CLASSIC, MORE)),
        "batch 8, one thread": timings(select(8, 1, CLASSIC, MORE)),
        "other architectures": timings(
            others, f"Their geometric mean over ONNX Runtime is **{_mean(others, ONNX_RUNTIME)}**."
        ),
        "per-sample filters": timings(
            per_sample, f"The geometric mean is **{_mean(per_sample)}**."
        ),
        "fewer bits": fewer_bits(results, 2),
        "memory": _table(["Model", *ENGINES, "Quern, warm"], memory),
    }
    for name, text in sections.items():
        _replace(ROOT / "docs/benchmarks.md", name, text)
    brief = _table(HEADINGS[:7], (cells(result)[:7] for result in headline))
    _replace(ROOT / "README.md", "headline", f"{brief}\n{mean}\n")
    _chart(headline, ROOT / "docs/speed.svg")
