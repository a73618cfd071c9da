"""A model's configuration, as JSON's dictionary and as `auto_complete_config` gets it."""

from __future__ import annotations

import json
from typing import Any

Config = dict[str, Any]


def _named(tensors: list[Config], name: str) -> Config | None:
    return next((tensor for tensor in tensors if tensor["name"] == name), None)


def get_input_config_by_name(config: Config, name: str) -> Config | None:
    return _named(config.get("input", []), name)


def get_output_config_by_name(config: Config, name: str) -> Config | None:
    return _named(config.get("output", []), name)


def using_decoupled_model_transaction_policy(config: Config) -> bool:
    return bool(config.get("model_transaction_policy", {}).get("decoupled"))


class ModelConfig:
    """A model may add to what its file says, but not contradict it."""

    def __init__(self, text: str) -> None:
        self._config: Config = json.loads(text)

    def as_dict(self) -> Config:
        return self._config

    def set_max_batch_size(self, size: int) -> None:
        configured = self._config["max_batch_size"]
        if configured > size:
            raise ValueError(
                f"the configuration has a max_batch_size of {configured}, above {size}"
            )
        self._config["max_batch_size"] = configured or size

    def set_dynamic_batching(self) -> None:
        if "sequence_batching" in self._config:
            raise ValueError("the configuration has sequence_batching")
        self._config.setdefault("dynamic_batching", {})

    def set_model_transaction_policy(self, policy: Config) -> None:
        if self._config.setdefault("model_transaction_policy", policy) != policy:
            raise ValueError("the configuration has another model_transaction_policy")

    def add_input(self, tensor: Config) -> None:
        self._add(self._config["input"], tensor)

    def add_output(self, tensor: Config) -> None:
        self._add(self._config["output"], tensor)

    @staticmethod
    def _add(tensors: list[Config], given: Config) -> None:
        configured = _named(tensors, given["name"])
        if configured is None:
            tensors.append(dict(given))
            return
        for key, absent in (("data_type", "TYPE_INVALID"), ("dims", [])):
            if configured.get(key, absent) not in (absent, given[key]):
                raise ValueError(
                    f"'{given['name']}' is configured with {key} {configured[key]}, "
                    f"not {given[key]}"
                )
            configured[key] = given[key]
