"""A model's own metrics, which the daemon serves with its own."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping

from quern_worker import channel
from quern_worker.tensors import TritonModelException


def _checked_name(name: str, pattern: str) -> str:
    if not re.fullmatch(pattern, name):
        raise TritonModelException(f"{name!r} is no valid name for a metric or a label")
    return name


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise TritonModelException(f"a metric takes finite numbers, got {value}")
    return float(value)


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = "COUNTER", "GAUGE", "HISTOGRAM"

    def __init__(self, name: str, description: str, kind: str) -> None:
        if kind not in (self.COUNTER, self.GAUGE, self.HISTOGRAM):
            raise TritonModelException(f"{kind!r} is no kind of metric")
        name = _checked_name(name, "[a-zA-Z_:][a-zA-Z0-9_:]*")
        self._family = {"name": name, "description": str(description), "kind": kind}

    def Metric(
        self, labels: Mapping[str, object] | None = None, buckets: Iterable[float] = ()
    ) -> Metric:
        named = {
            _checked_name(name, "[a-zA-Z_][a-zA-Z0-9_]*"): str(value)
            for name, value in (labels or {}).items()
        }
        bounds = [_finite(bound) for bound in buckets or () if bound != math.inf]
        return Metric({**self._family, "labels": named, "bounds": bounds})


class Metric:
    def __init__(self, series: channel.Message) -> None:
        self._series, self._value = series, 0.0
        channel.send(metric=series)

    def _change(self, value: float, kinds: tuple[str, ...], replaces: bool = False) -> None:
        kind = self._series["kind"]
        if kind not in kinds or (kind == MetricFamily.COUNTER and value < 0):
            raise TritonModelException(f"a {kind.lower()} cannot be changed in this way")
        channel.send(metric={**self._series, "value": _finite(value), "replaces": replaces})
        self._value = float(value) + (0 if replaces else self._value)

    def increment(self, value: float) -> None:
        self._change(value, (MetricFamily.COUNTER, MetricFamily.GAUGE))

    def set(self, value: float) -> None:
        self._change(value, (MetricFamily.GAUGE,), replaces=True)

    def observe(self, value: float) -> None:
        self._change(value, (MetricFamily.HISTOGRAM,))

    def value(self) -> float:
        """This worker's part."""
        return self._value
