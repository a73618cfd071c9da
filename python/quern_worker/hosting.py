"""Loads one Python model, and runs it on the batches that the daemon sends."""

from __future__ import annotations

import asyncio
import functools
import importlib.util
import inspect
import json
import sys
import threading
import traceback
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import triton_python_backend_utils as utils

from quern_worker import channel
from quern_worker.inference import InferenceRequest, InferenceResponse, TritonError, hear_notice
from quern_worker.model_config import ModelConfig, using_decoupled_model_transaction_policy


class Host:
    def __init__(self, file: Path, arguments: dict[str, str]) -> None:
        # Models import the files beside them, and those in their model's folder.
        sys.path[:0] = [str(file.parent), arguments["model_repository"]]
        utils.model_folder = str(file.parent)
        specification: Any = importlib.util.spec_from_file_location(file.stem, file)
        module = sys.modules[file.stem] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
        kind = module.TritonPythonModel
        if not hasattr(kind, "execute"):
            raise TypeError("the class TritonPythonModel has no method execute")
        config = ModelConfig(arguments["model_config"])
        if hasattr(kind, "auto_complete_config"):
            config = kind.auto_complete_config(config) or config
        self.config = json.dumps(config.as_dict())
        self._is_decoupled = using_decoupled_model_transaction_policy(config.as_dict())
        self._model = kind()
        if hasattr(kind, "initialize"):
            self._model.initialize({**arguments, "model_config": self.config})

    def serve(self) -> None:
        while self._serve_order():
            pass
        if hasattr(self._model, "finalize"):
            self._model.finalize()

    def _serve_order(self) -> bool:
        with channel.receive(channel.ORDERS) as incoming:
            listed = incoming.message.get("requests", ())
            requests = [
                InferenceRequest.read(given, incoming, self._is_decoupled) for given in listed
            ]
        if requests:
            self._execute(requests)
        return not incoming.message.get("stop")

    def _execute(self, requests: list[InferenceRequest]) -> None:
        outgoing = channel.Outgoing()
        try:
            responses = self._model.execute(list(requests))
            if inspect.iscoroutine(responses):
                running = asyncio.run_coroutine_threadsafe(
                    self._guarded(responses, requests), self._loop
                )
                responses = None if self._is_decoupled else running.result()
            answers = self._describe(requests, responses, outgoing)
        except Exception as error:
            fail(requests, error)
            answers = []
        outgoing.send(responses=answers, has_executed=True)

    def _describe(
        self, requests: list[InferenceRequest], responses: Any, outgoing: channel.Outgoing
    ) -> list[channel.Message]:
        senders = [request.get_response_sender() for request in requests]
        if responses is None:
            return []
        if self._is_decoupled:
            raise TypeError(
                "execute of a decoupled model must return None, and use each request's sender"
            )
        if not isinstance(responses, (list, tuple)) or len(responses) != len(requests):
            raise TypeError(
                f"execute must return a list with a response for each of {len(requests)} requests"
            )
        waiting = [pair for pair in zip(senders, responses, strict=True) if not pair[0].is_closed]
        if not all(isinstance(response, InferenceResponse) for _, response in waiting):
            raise TypeError("execute must return an InferenceResponse for each request")
        answers = [sender.describe(response, outgoing) for sender, response in waiting]
        for sender in senders:
            sender.is_closed = True
        return answers

    @staticmethod
    async def _guarded(
        execution: Coroutine[Any, Any, Any], requests: list[InferenceRequest]
    ) -> Any:
        try:
            return await execution
        except Exception as error:
            fail(requests, error)

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """On a thread of its own, so that a decoupled model's batches overlap."""
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        return loop


def report(error: Exception) -> str:
    """Logs the traceback, and returns one line that says what happened where."""
    utils.Logger.log_warn("".join(traceback.format_exception(error)).strip())
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(utils.get_model_dir())]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def fail(requests: list[InferenceRequest], error: Exception) -> None:
    response = InferenceResponse(error=TritonError(f"the Python model raised {report(error)}"))
    for sender in (request.get_response_sender() for request in requests):
        if not sender.is_closed:
            sender.send(response, utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def hear_notices() -> None:
    while True:
        hear_notice()


def run() -> None:
    threading.Thread(target=hear_notices, daemon=True).start()
    with channel.receive(channel.ORDERS) as greeting:
        file, arguments = Path(greeting.message["file"]), greeting.message["arguments"]
    try:
        host = Host(file, arguments)
    except Exception as error:
        channel.send(failure=f"{file.name} raised {report(error)}")
        return
    channel.send(config=host.config)
    host.serve()
