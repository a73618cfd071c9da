"""A daemon with the CUDA plugin's own sources over an emulated GPU."""

from collections import Counter
from pathlib import Path
from typing import Any

from harness import DIST, ROOT
from harness.daemon import Daemon

BUILT = ROOT / "bazel-bin/test/emulated_gpu"
EMULATED, WITH_REAL_CUDNN = BUILT / "libemulated_cuda.so", BUILT / "libplanning_cuda.so"


class GpuDaemon(Daemon):
    """test/emulated_gpu/controls.h explains the folder's files. Even tiny models go to the GPU."""

    def __init__(
        self,
        folder: Path,
        *flags: str,
        gpus: int = 1,
        real_bytes: int = 1 << 30,
        plugin: Path = EMULATED,
        **variables: str,
    ) -> None:
        self.folder = folder
        (plugins := folder / "plugins").mkdir(exist_ok=True)
        for own in (plugin, DIST / "lib/quern/plugins/libquern_cpu.so"):
            (plugins / own.name).unlink(missing_ok=True)
            (plugins / own.name).symlink_to(own)
        env = {
            "QUERN_DEVICE": "auto",
            "QUERN_WEIGH_TRANSFERS": "false",
            "QUERN_DESCRIBED_GPU": str(ROOT / "test/emulated_gpu/h100.json"),
            "QUERN_EMULATED_GPUS": str(gpus),
            "QUERN_EMULATED_BYTES": str(real_bytes),
            "QUERN_EMULATED_FOLDER": str(folder),
            **variables,
        }
        if plugin == WITH_REAL_CUDNN:
            # With no GPU, cuDNN itself leaks in each of its attempts to start cuBLASLt.
            env["LSAN_OPTIONS"] = "detect_leaks=0"
        super().__init__(f"--plugin-dir={plugins}", "--tuning=heuristic", *flags, env=env)

    def take_lines(self) -> list[str]:
        """Of the trace since the last call."""
        trace = self.folder / "trace"
        lines = trace.read_text().splitlines() if trace.exists() else []
        trace.unlink(missing_ok=True)
        return lines

    def take_trace(self) -> list[tuple[str, ...]]:
        """The GPU, stream and kind of each thing enqueued since the last call, events aside."""
        rows = [tuple(line.split()) for line in self.take_lines()]
        return [row for row in rows if row[2] not in ("event", "heuristic")]

    def take_kinds(self) -> Counter[str]:
        return Counter(kind for _, _, kind in self.take_trace())

    def used_bytes(self, device: str = "cuda:0") -> float:
        return self.metric("quern_memory_used_bytes", device)

    def steps(self, model: object, *options: object) -> Any:
        return self.query("plan", model, *options)["steps"]

    def plan_with_cudnn(self, file: Path, precision: str, *options: str) -> Counter[str]:
        """Counts the problems that the real cuDNN has planned, and raises if it could not."""
        self.take_lines()
        self.steps(file, "--device=cuda", "--precision", precision, *options)
        planned = Counter[str]()
        for line in self.take_lines():
            if not line.startswith("planned"):
                continue
            _, operator, _, *outcomes = line.split("\t")
            # Its attention needs tensor cores. Masks and few queries go to our own kernels.
            is_attention = operator == "Attention"
            if is_attention and outcomes[0].startswith(
                ("refused: takes no mask", "refused: takes too long")
            ):
                continue
            is_planned = "exact" in outcomes or (is_attention and "tf32" in outcomes)
            if not is_planned or any(outcome.startswith("failed") for outcome in outcomes):
                raise RuntimeError(line)
            planned[operator] += 1
        return planned
