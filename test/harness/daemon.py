"""Talks to the real daemon through Triton's client, as users do."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy.typing as npt
import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype

from harness import DIST
from harness.graphs import Arrays
from harness.process import DaemonProcess


def tensors(inputs: Arrays, protocol: Any = triton, **options: Any) -> list[Any]:
    """`protocol` is tritonclient's grpc or http."""
    return [
        protocol.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array, **options
        )
        for name, array in inputs.items()
    ]


class Daemon(DaemonProcess):
    def __init__(
        self,
        *flags: object,
        env: Mapping[str, str] | None = None,
        wait: bool = True,
        dist: Path = DIST,
    ) -> None:
        super().__init__(*flags, env=env, wait=wait, dist=dist)
        self.client = triton.InferenceServerClient(self.address)

    def __exit__(self, *details: object) -> None:
        self.client.close()
        super().__exit__(*details)

    def load(
        self,
        name: str,
        graph: bytes,
        file_name: str = "model.onnx",
        config: Mapping[str, object] | None = None,
        **options: object,
    ) -> None:
        parameters = {f"quern.{k}": {"string_value": str(v)} for k, v in options.items()}
        self.client.load_model(
            name,
            config=json.dumps({"parameters": parameters, **(config or {})}),
            files={f"file:1/{file_name}": graph},
        )

    def infer(self, name: str, inputs: Arrays, **options: Any) -> dict[str, npt.NDArray[Any]]:
        result = self.client.infer(name, tensors(inputs), **options)
        return {out.name: result.as_numpy(out.name) for out in result.get_response().outputs}

    def statistics(self, name: str) -> Any:
        """The counts and times of all the model's requests so far."""
        return self.client.get_inference_statistics(name).model_stats[0].inference_stats
