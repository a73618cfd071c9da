"""Each field of Triton's model configuration is honoured, ignored as a hint, or refused by name."""

import json

import numpy as np
import pytest
from checks import refused
from google.protobuf import json_format, text_format
from harness.daemon import Daemon
from harness.networks import scaler
from harness.repositories import write_files
from tritonclient.grpc.model_config_pb2 import ModelConfig

X = {"x": np.float32([[1, 4, 2, 3]])}
BASE = 'max_batch_size: 8 input { name: "x" } output { name: "y" }'

# An entry covers all that is nested in it. Other tests show what the honoured ones do.
HONOURED = [
    "name",
    "platform",
    "backend",
    "version_policy",
    "max_batch_size",
    "default_model_filename",
    "input.name",
    "input.data_type",
    "input.format",
    "input.dims",
    "input.reshape",
    "input.optional",
    "input.allow_ragged_batch",
    "batch_input",
    "batch_output",
    "output.name",
    "output.data_type",
    "output.dims",
    "output.reshape",
    "output.label_filename",
    "instance_group.name",
    "instance_group.kind",
    "instance_group.count",
    "instance_group.gpus",
    "dynamic_batching",
    *(f"sequence_batching.{name}" for name in ("control_input", "direct", "oldest", "state")),
    "sequence_batching.max_sequence_idle_microseconds",
    *(
        f"ensemble_scheduling.step.{name}"
        for name in ("model_name", "model_version", "input_map", "output_map")
    ),
    "model_transaction_policy",
    "model_warmup",
    "parameters",
    "metric_tags",
]
HINTS = [
    "optimization",
    "response_cache.enable",
    "model_metrics",
    "instance_group.rate_limiter",
    "instance_group.host_policy",
    "instance_group.profile",
    "instance_group.secondary_devices",
]
ENSEMBLE_HINT = "ensemble_scheduling.max_inflight_requests"
REFUSED = [
    "runtime",
    "sequence_batching.iterative_sequence",
    "ensemble_scheduling.step.model_namespace",
    "cc_model_filenames",
    "model_operations.op_library_filename",
    "model_repository_agents.agents",
    "instance_group.passive",
    "input.is_shape_tensor",
    "input.is_non_linear_format_io",
    "output.is_shape_tensor",
    "output.is_non_linear_format_io",
]


def is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def value_field(field):
    return field.message_type.fields_by_name["value"] if is_map(field) else field


def leaves(message_type):
    """The fields on the way to each one that has none of its own."""
    for field in message_type.fields:
        inner = value_field(field).message_type
        rests = list(leaves(inner)) if inner else []
        yield from ((field, *rest) for rest in rests or [()])


LEAVES = {".".join(f.name for f in fields): fields for fields in leaves(ModelConfig.DESCRIPTOR)}


def under(entry):
    return [path for path in LEAVES if f"{path}.".startswith(f"{entry}.")]


def with_field(path):
    """The base configuration, with a value other than the default in this field."""
    message = config = text_format.Parse(BASE, ModelConfig())
    *parents, leaf = LEAVES[path]
    for field in parents:
        member = getattr(message, field.name)
        if is_map(field):
            message = member["key"]
        else:
            message = (member[0] if member else member.add()) if field.is_repeated else member
    kind = value_field(leaf)
    value = {kind.TYPE_STRING: "text", kind.TYPE_BOOL: True}.get(kind.type, 1)
    if kind.enum_type:
        value = kind.enum_type.values[-1].number
    if is_map(leaf):
        getattr(message, leaf.name)["key"] = value
    elif leaf.is_repeated:
        getattr(message, leaf.name).append(value)
    else:
        setattr(message, leaf.name, value)
    return config


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    with Daemon(f"--model-repository={folder}", "--tuning=heuristic") as daemon:
        daemon.folder = folder
        write_files(folder, {"m/1/model.onnx": scaler(2)})
        yield daemon


def load_text(daemon, text):
    write_files(daemon.folder, {"m/config.pbtxt": text})
    daemon.client.load_model("m")


@pytest.fixture(params=["config.pbtxt", "JSON", "camel-case JSON"])
def load(request, serving):
    def load_config(config):
        if request.param == "config.pbtxt":
            return load_text(serving, text_format.MessageToString(config))
        override = json_format.MessageToJson(
            config, preserving_proto_field_name=request.param == "JSON"
        )
        return serving.client.load_model("m", config=override)

    return load_config


def test_every_field_that_triton_has_is_of_exactly_one_kind():
    covered = [
        path for entry in [*HONOURED, *HINTS, ENSEMBLE_HINT, *REFUSED] for path in under(entry)
    ]
    assert sorted(covered) == sorted(LEAVES)


def test_a_field_that_changes_behaviour_is_refused_by_name(load):
    for entry in REFUSED:
        for path in under(entry):
            with refused("UNIMPLEMENTED", "does not support", entry):
                load(with_field(path))


def test_a_hint_loads_and_is_named_in_the_log(serving, load):
    for entry in HINTS:
        for path in under(entry):
            logged = len(serving.log)
            load(config := with_field(path))
            assert f"model 'm': ignoring {entry}\n" in serving.log[logged:], path
            assert serving.infer("m", X)["y"].tolist() == [[2, 8, 4, 6]]
            name = LEAVES[path][0].name
            reported = serving.client.get_model_config("m").config
            assert getattr(reported, name) == getattr(config, name)


def test_fields_that_hold_their_defaults_ask_for_nothing(serving):
    logged = len(serving.log)
    load_text(
        serving,
        """runtime: "" batch_input: [] batch_output [] model_warmup [] cc_model_filenames []
        input { name: "x" optional: false allow_ragged_batch: false is_shape_tensor: false }
        instance_group { kind: KIND_AUTO passive: false profile: [] }
        model_transaction_policy { decoupled: false } response_cache { enable: false }
        model_operations {} model_repository_agents { agents [] }""",
    )
    assert "warning" not in serving.log[logged:]
    # As Triton's HTTP route reports one, with every default written out.
    config = serving.client.get_model_config("m").config
    config.runtime = "libtriton_onnxruntime.so"
    whole = json_format.MessageToJson(config, always_print_fields_with_no_presence=True)
    serving.client.load_model("m", config=whole)
    assert serving.infer("m", X)["y"].tolist() == [[2, 8, 4, 6]]


def test_an_empty_scheduler_or_list_entry_still_asks_for_it(serving):
    with refused(
        "UNIMPLEMENTED", "config.pbtxt: Quern does not support model_repository_agents.agents"
    ):
        load_text(serving, "model_repository_agents { agents {} }")
    load_text(serving, "sequence_batching {}")
    with refused("INVALID_ARGUMENT", "needs a sequence_id"):
        serving.infer("m", X)


@pytest.mark.parametrize(
    ("text", "override", "mistake"),
    [
        ("max_batchsize: 4", {"max_batchsize": 4}, "max_batchsize"),
        ("sequence_batchin {}", {"sequence_batchin": {}}, "sequence_batchin"),
        ('output { name: "y" dim: 4 }', {"output": [{"name": "y", "dim": [4]}]}, "dim"),
        ("optimization { graph { lvl: 1 } }", {"optimization": {"graph": {"lvl": 1}}}, "lvl"),
        (
            "instance_group { kind: KIND_CUP }",
            {"instance_group": [{"kind": "KIND_CUP"}]},
            "KIND_CUP",
        ),
        ("input { data_type: FLOAT }", {"input": [{"data_type": "FLOAT"}]}, "FLOAT"),
    ],
)
def test_a_misspelling_is_refused_by_name(serving, text, override, mistake):
    with refused("INVALID_ARGUMENT", "config.pbtxt: line 2", f'"{mistake}"'):
        load_text(serving, f"# A comment\n{text}")
    with refused("INVALID_ARGUMENT", "config: ", f"'{mistake}'"):
        serving.client.load_model("m", config=json.dumps(override))


def test_an_override_as_users_send_it(serving):
    load_text(serving, "max_batch_size: 3")
    for override, size in [
        ("", 3),
        ('\ufeff{\r\n"max_batch_size": "5", "instance_group": [{"kind": "kind_cpu"}]\r\n}\r\n', 5),
    ]:
        serving.client.load_model("m", config=override)
        assert serving.client.get_model_config("m").config.max_batch_size == size


def test_metric_tags_label_the_models_metrics(serving):
    load_text(serving, r'metric_tags { key: "team" value: "a\"b" }')
    serving.infer("m", X)
    assert serving.metric("nv_inference_request_success", r'_team="a\"b"') == 1
    assert serving.metric("nv_inference_request_failure", r'_team="a\"b"') == 0
    with refused("INVALID_ARGUMENT", "metric_tags", "'a b'"):
        load_text(serving, 'metric_tags { key: "a b" value: "c" }')
