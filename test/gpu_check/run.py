"""One part of the check: its clock, its daemons and its report."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

import numpy as np
from harness.graphs import Array
from harness.process import DaemonProcess

# Each has a name, and returns what there is to say of it.
Steps = Mapping[str, Callable[[], str]]


class Run:
    def __init__(self, scratch: Path, plugin: Path, rehearsal: bool, output: Path | None) -> None:
        self.scratch, self.plugin, self.rehearsal = scratch, plugin, rehearsal
        self._output = output
        self._start = time.monotonic()
        self._end = self._start + 60
        self._failures: list[str] = []
        self._lock = threading.Lock()

    def take(self, steps: Steps, until: float) -> None:
        """One at a time, ending that long after the start. None gets over three times its share of
        what is left, so one that hangs cannot cut off the others."""
        end = self._start + until * (5 if self.rehearsal else 1)
        for index, (name, work) in enumerate(steps.items()):
            now = time.monotonic()
            self._end = min(end, now + 3 * (end - now) / (len(steps) - index))
            self.step(name, work)

    def seconds_left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError("out of time")
        return left

    def note(self, text: str, file: str = "details.txt") -> None:
        """At once, so that a run that is cut off still leaves what it found."""
        if self._output is not None:
            self._output.mkdir(parents=True, exist_ok=True)
            with self._lock, (self._output / file).open("a", encoding="utf-8") as stream:
                print(text, file=stream)

    def say(self, line: str) -> None:
        print(line + "\n", end="")
        self.note(line, "report.txt")

    def step(self, name: str, work: Callable[[], str]) -> bool:
        """Reports what `work` returns or raises, and goes on either way."""
        try:
            self.seconds_left()
            outcome, passed = work(), True
        except Exception as error:
            self.note(f"== {name}\n{traceback.format_exc()}")
            outcome, passed = f"{type(error).__name__}: {str(error)[-1200:]}", False
            self._failures.append(name)
        elapsed = time.monotonic() - self._start
        self.say(f"{elapsed:4.0f} s {'ok    ' if passed else 'FAILED'} {name}: {outcome}")
        return passed

    def figures(self, text: str) -> str:
        return "rehearsed" if self.rehearsal else text

    def finish(self) -> int:
        self.say(f"Failed: {', '.join(self._failures)}" if self._failures else "Nothing failed.")
        return 1 if self._failures else 0

    def command(self, arguments: Sequence[object], env: Mapping[str, str] | None = None) -> str:
        """Returns its output, or raises with it."""
        command = list(map(str, arguments))
        timeout = self.seconds_left()
        # In a group of its own, so that a wrapper's child ends with it.
        with subprocess.Popen(
            command, stdout=PIPE, stderr=STDOUT, env=env, text=True, start_new_session=True
        ) as process:
            try:
                output, _ = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                raise TimeoutError(f"out of time\n{process.communicate()[0]}") from None
        if process.returncode != 0:
            raise RuntimeError(f"status {process.returncode}\n{output}")
        return str(output)

    def in_own_process(self, work: Callable[[], Any]) -> Any:
        """So that PyTorch has left the GPU before a daemon uses it."""
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply_async(work).get(self.seconds_left())

    @contextlib.contextmanager
    def daemon(self, *flags: str) -> Iterator[DaemonProcess]:
        with DaemonProcess(f"--plugin-dir={self.scratch / 'plugins'}", *flags) as daemon:
            watchdog = threading.Timer(self.seconds_left(), daemon.process.kill)
            watchdog.start()
            try:
                yield daemon
            finally:
                watchdog.cancel()
                self.note(daemon.log)


def save_inputs(folder: Path, inputs: Sequence[Array]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"input{i}.npy" for i in range(len(inputs))]
    for file, array in zip(files, inputs, strict=True):
        np.save(file, array)
    return files


def infer(daemon: DaemonProcess, model: str, files: Sequence[Path]) -> Array:
    """The last of three answers, which is a replay's."""
    output = files[0].with_name("output.npy")
    daemon.query("infer", model, *files, "--repeat", 3, "-o", output)
    return np.asarray(np.load(output))
