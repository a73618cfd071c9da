"""PyTorch's side of a timing. In a rehearsal it runs on the CPU, and captures nothing."""

import time
from collections.abc import Callable
from typing import Any

import torch


class Peer:
    def __init__(self, rehearsal: bool) -> None:
        self.device = "cpu" if rehearsal else "cuda"
        torch.backends.cudnn.benchmark = True
        torch.set_grad_enabled(False)

    def allow_tf32(self, allowed: bool) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed

    def finish(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def capture(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """Returns a function that replays `work` as a CUDA graph, and gives its result."""
        for _ in range(3):
            work()
        if self.device != "cuda":
            return work
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = work()

        def replay() -> Any:
            graph.replay()
            return result

        return replay

    def mean_seconds(self, work: Callable[[], Any], count: int) -> float:
        work()
        self.finish()
        start = time.perf_counter()
        for _ in range(count):
            work()
        self.finish()
        return (time.perf_counter() - start) / count

    def kernel_seconds(self, work: Callable[[], Any]) -> float:
        """Of ten runs in one graph, as Quern times a short kernel."""
        return self.mean_seconds(self.capture(lambda: [work() for _ in range(10)]), 20) / 10
