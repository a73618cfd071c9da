"""Runs the real daemon on loopback, and the `quern` command against it. It needs no package."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from harness import DIST


def memory_bytes(process: int, figure: str) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{figure}:\s*(\d+) kB", status)[0]) << 10


class DaemonProcess:
    """A context manager. The flags are quernd's. It waits for the models on disk to load."""

    def __init__(
        self,
        *flags: object,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
        dist: Path = DIST,
    ) -> None:
        self._dist = dist
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed on exit)
        command = [dist / "bin/quernd", *flags]
        any_ports = {f"QUERN_{name}_PORT": "0" for name in ("GRPC", "HTTP", "METRICS")}
        # The CPU, whatever hardware this machine has.
        variables = {**os.environ, **any_ports, "QUERN_DEVICE": "cpu", **(env or {})}
        self.process = subprocess.Popen(list(map(str, command)), stderr=self._log, env=variables)
        listening = self.wait_for_log(r"gRPC on (.+), HTTP on (.+) and metrics on (.+) with")
        self.address, self.http_address, self.metrics_address = (
            address if address.startswith("127.") else f"127.0.0.1:{address.rpartition(':')[2]}"
            for address in listening.groups()
        )
        if wait:
            self.wait_for_log("started, ")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        try:
            status = self.process.wait(timeout=30)
        finally:
            self.process.kill()
        log = self.log
        self._log.close()
        # A test may kill it on purpose.
        if status not in (0, -9):
            raise RuntimeError(f"quernd ended with status {status}:\n{log[-3000:]}")

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def wait_for_log(self, pattern: str, timeout: float = 60) -> re.Match[str]:
        deadline = time.monotonic() + timeout
        while not (match := re.search(pattern, self.log)):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise RuntimeError(f"quernd never logged {pattern!r}:\n{self.log[-3000:]}")
            time.sleep(0.01)
        return match

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def peak_resident_bytes(self) -> int:
        return memory_bytes(self.process.pid, "VmHWM")

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def metrics(self) -> str:
        connection = http.client.HTTPConnection(self.metrics_address, timeout=30)
        try:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()
        finally:
            connection.close()

    def metric(self, name: str, label: str = "") -> float:
        """The sum over the samples whose labels have this text."""
        pattern = rf"^{name}(?:{{.*{re.escape(label)}.*}})? (\S+)$"
        samples = re.findall(pattern, self.metrics(), re.MULTILINE)
        if not samples:
            raise KeyError(name)
        return sum(map(float, samples))

    def command(self, *arguments: object) -> list[str]:
        return [*map(str, (self._dist / "bin/quern", *arguments)), "--server", self.address]

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Runs the `quern` command."""
        return subprocess.run(self.command(*arguments), capture_output=True, text=True)

    def query(self, *arguments: object) -> Any:
        """Runs the `quern` command, and returns its JSON."""
        result = self.run(*arguments, "--json")
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return json.loads(result.stdout)
