"""Requests and responses: those that a model gets and gives, and its calls to other models."""

from __future__ import annotations

import asyncio
import itertools
import json
import queue
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from quern_worker import channel
from quern_worker.channel import Incoming, Message, Outgoing
from quern_worker.tensors import Tensor, TritonModelException

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2

Parameters = Mapping[str, Any]


class TritonError:
    # They are numbered as gRPC's status codes are.
    CANCELLED, UNKNOWN, INVALID_ARG, NOT_FOUND, ALREADY_EXISTS = 1, 2, 3, 5, 6
    UNSUPPORTED, INTERNAL, UNAVAILABLE = 12, 13, 14

    def __init__(self, message: object, code: int = INTERNAL) -> None:
        self._message, self._code = str(message), code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code


def _as_json(parameters: Parameters | str | None) -> str:
    if not parameters:
        return ""
    return parameters if isinstance(parameters, str) else json.dumps(parameters, allow_nan=False)


class InferenceResponse:
    def __init__(
        self,
        output_tensors: Iterable[Tensor] | None = None,
        error: TritonError | str | None = None,
        parameters: Parameters | str | None = None,
    ) -> None:
        self._tensors = list(output_tensors or ())
        if not all(isinstance(tensor, Tensor) for tensor in self._tensors):
            raise TritonModelException("output_tensors must be a list of Tensor")
        self._error = (
            error if error is None or isinstance(error, TritonError) else TritonError(error)
        )
        self._parameters = _as_json(parameters)

    def output_tensors(self) -> list[Tensor]:
        return self._tensors

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        return self._parameters

    def describe(self, wanted: list[str], outgoing: Outgoing) -> Message:
        if self._error is not None:
            return {
                "code": self._error.code() or TritonError.INTERNAL,
                "error": self._error.message(),
            }
        outputs = outgoing.tensors(tensor for tensor in self._tensors if tensor.name() in wanted)
        return {"has_outputs": True, "outputs": outputs, "parameters": self._parameters}


class ResponseSender:
    """Any thread may use it. As in Triton, dropping it ends its request."""

    def __init__(self, number: int, wanted: list[str], is_decoupled: bool) -> None:
        self.number, self.is_closed = number, False
        self._wanted, self._is_decoupled = wanted, is_decoupled

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        is_last = bool(flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL) or not self._is_decoupled
        if self.is_closed:
            if response is None:
                return
            raise TritonModelException("the request has had its final response already")
        if response is None and not is_last:
            raise TritonModelException("send needs a response, or the flag that makes it final")
        outgoing = Outgoing()
        outgoing.send(responses=[self.describe(response, outgoing, is_last)])
        self.is_closed = is_last

    def describe(
        self, response: InferenceResponse | None, outgoing: Outgoing, is_last: bool = True
    ) -> Message:
        content = response.describe(self._wanted, outgoing) if response else {}
        return {"number": self.number, "is_last": is_last, **content}

    def is_cancelled(self) -> bool:
        return self.number in _cancelled

    def __del__(self) -> None:
        _cancelled.discard(self.number)
        if not self.is_closed:
            missing = InferenceResponse(error="the Python model gave the request no response")
            self.send(None if self._is_decoupled else missing, TRITONSERVER_RESPONSE_COMPLETE_FINAL)


class Responses:
    """Of one call. A decoupled model's end with an empty one, unless its last has outputs."""

    def __init__(self, call: Message, outgoing: Outgoing) -> None:
        self._number, self._is_over = next(_call_numbers), False
        self.arrived: queue.SimpleQueue[tuple[InferenceResponse, bool]] = queue.SimpleQueue()
        _calls[self._number] = self
        outgoing.send(calls=[{"number": self._number, **call}])

    def __iter__(self) -> Iterator[InferenceResponse]:
        return self

    def __next__(self) -> InferenceResponse:
        if self._is_over:
            raise StopIteration
        response, self._is_over = self.arrived.get()
        return response

    def cancel(self) -> None:
        if not self._is_over:
            channel.send(cancelled=[self._number])


class InferenceTrace:
    def get_context(self, mode: str = "opentelemetry") -> None:
        """None, as in Triton with tracing off. Quern records no traces."""


class InferenceRequest:
    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] = (),
        requested_output_names: Iterable[str] = (),
        model_name: str = "",
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: object = None,
        trace: object = None,
        parameters: Parameters | str | None = None,
    ) -> None:
        self._id, self._correlation_id = request_id, correlation_id
        self._inputs, self._wanted = list(inputs), list(requested_output_names)
        self._model_name, self._model_version = model_name, int(model_version)
        self._flags, self._timeout, self._parameters = flags, timeout, _as_json(parameters)
        self._sender: ResponseSender | None = None

    @staticmethod
    def read(given: Message, incoming: Incoming, is_decoupled: bool) -> InferenceRequest:
        request = InferenceRequest(
            given.get("id", ""),
            given.get("sequence_name") or int(given.get("sequence_number", 0)),
            incoming.tensors(given.get("inputs", ())),
            given.get("outputs", ()),
            flags=given.get("starts", 0) * TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
            + given.get("ends", 0) * TRITONSERVER_REQUEST_FLAG_SEQUENCE_END,
            timeout=int(given.get("timeout_microseconds", 0)),
            parameters=given.get("parameters"),
        )
        request._sender = ResponseSender(int(given["number"]), request._wanted, is_decoupled)
        return request

    def inputs(self) -> list[Tensor]:
        return self._inputs

    def request_id(self) -> str:
        return self._id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = flags

    def timeout(self) -> int:
        return self._timeout

    def parameters(self) -> str:
        return self._parameters or "{}"

    def requested_output_names(self) -> list[str]:
        return self._wanted

    def trace(self) -> InferenceTrace:
        return InferenceTrace()

    def get_response_sender(self) -> ResponseSender:
        if self._sender is None:
            raise TritonModelException("only a request that the model was given can be answered")
        return self._sender

    def is_cancelled(self) -> bool:
        return self.get_response_sender().is_cancelled()

    def exec(self, decoupled: bool = False) -> Any:
        """Gives a response, or with `decoupled` an iterator of them."""
        outgoing, sequence = Outgoing(), self._correlation_id
        call = {
            **_model(self._model_name, self._model_version),
            "id": self._id,
            "inputs": outgoing.tensors(self._inputs),
            "outputs": self._wanted,
            **(
                {"sequence_name": sequence}
                if isinstance(sequence, str)
                else {"sequence_number": _count(sequence)}
            ),
            "starts": bool(self._flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START),
            "ends": bool(self._flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_END),
            "parameters": self._parameters,
            "timeout_microseconds": _count(self._timeout),
            "takes_many_responses": bool(decoupled),
        }
        responses = Responses(call, outgoing)
        return responses if decoupled else next(responses)

    async def async_exec(self, decoupled: bool = False) -> Any:
        return await asyncio.to_thread(self.exec, decoupled)


def _count(value: int) -> int:
    if not 0 <= value < 2**64:
        raise TritonModelException(f"expected an integer of 0 or more, in 64 bits, got {value}")
    return int(value)


def _model(name: str, version: int | str) -> Message:
    return {"model_name": str(name), "model_version": "" if version in (-1, "") else str(version)}


def is_model_ready(model_name: str, model_version: int | str = "") -> bool:
    call = {**_model(model_name, model_version), "asks_readiness": True}
    return not next(Responses(call, Outgoing())).has_error()


# The news may come before the request has been read.
_cancelled: set[int] = set()
_calls: weakref.WeakValueDictionary[int, Responses] = weakref.WeakValueDictionary()
_call_numbers = itertools.count(1)


def hear_notice() -> None:
    """Waits for the responses to a call, or for the news that a request has been cancelled."""
    with channel.receive(channel.NOTICES) as incoming:
        _cancelled.update(map(int, incoming.message.get("cancelled", ())))
        for given in incoming.message.get("responses", ()):
            if call := _calls.get(int(given["number"])):
                error = (
                    TritonError(given.get("error", ""), given["code"]) if "code" in given else None
                )
                outputs = incoming.tensors(given.get("outputs", ()))
                response = InferenceResponse(outputs, error, given.get("parameters"))
                call.arrived.put((response, given.get("is_last", False)))
