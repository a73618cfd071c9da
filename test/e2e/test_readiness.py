"""A daemon that cannot serve a model says so, in every way that it can be asked."""

import grpc
import pytest
from checks import refused, rest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness.daemon import Daemon
from harness.networks import scaler
from harness.repositories import write_files

BROKEN = scaler(2)[:40]


def is_ready(daemon):
    with grpc.insecure_channel(daemon.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    (answer,) = {
        health.status == health.SERVING,
        daemon.client.is_server_ready(),
        rest(daemon, "/v2/health/ready")[0] == 200,
        daemon.run("ready").returncode == 0,
    }
    return answer


def test_a_repository_whose_only_model_is_truncated(tmp_path):
    write_files(tmp_path, {"cut/1/model.onnx": BROKEN})
    with Daemon(f"--model-repository={tmp_path}") as daemon:
        assert (daemon.client.is_server_live(), is_ready(daemon)) == (True, False)
        assert "started, but not ready: model 'cut' failed to load" in daemon.log
        assert "quernd is not ready; model 'cut': " in daemon.run("ready").stderr


@pytest.mark.parametrize(
    ("flags", "variables", "ready"),
    [
        ("--strict-readiness", {"QUERN_STRICT_READINESS": "false"}, False),
        ("--strict-readiness=True", {}, False),
        ("--strict-readiness=false", {}, True),
        ("--strict-readiness 0", {}, True),
        ("", {"QUERN_STRICT_READINESS": "false"}, True),
    ],
)
def test_the_flag_as_triton_takes_it(tmp_path, flags, variables, ready):
    write_files(tmp_path, {"cut/1/model.onnx": BROKEN})
    with Daemon(*flags.split(), f"--model-repository={tmp_path}", env=variables) as daemon:
        assert is_ready(daemon) == ready


def test_it_follows_loads_and_unloads(tmp_path):
    write_files(tmp_path, {"a/1/model.onnx": BROKEN, "b/1/model.onnx": BROKEN})
    with (
        Daemon(f"--model-repository={tmp_path}") as daemon,
        grpc.insecure_channel(daemon.address) as channel,
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(
            health_pb2.HealthCheckRequest(), timeout=60
        )
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        daemon.client.unload_model("a")
        assert not is_ready(daemon)
        assert "not ready: model 'b' failed" in daemon.log.splitlines()[-1]
        write_files(tmp_path, {"b/1/model.onnx": scaler(2)})
        assert rest(daemon, "/v2/repository/models/b/load", {})[0] == 200
        assert is_ready(daemon)
        assert daemon.log.endswith("now ready\n")
        assert any(each.status == each.SERVING for each in watch)
        watch.cancel()

        with refused("INVALID_ARGUMENT"):
            daemon.client.load_model("a")
        assert not is_ready(daemon)
        daemon.load("a", scaler(3))
        assert is_ready(daemon)


def test_a_refusal_leaves_a_healthy_daemon_ready(tmp_path):
    models = tmp_path / "models"
    write_files(models, {"serving/1/model.onnx": scaler(2), "unloaded/1/model.onnx": scaler(2)})
    with Daemon(f"--model-repository={models}", f"--data-dir={tmp_path}/data") as daemon:
        daemon.client.unload_model("unloaded")
        for name in ("serving", "unloaded", "new"):
            with refused("INVALID_ARGUMENT"):
                daemon.load(name, BROKEN)
            assert is_ready(daemon), name
        with refused("NOT_FOUND"):
            daemon.client.load_model("absent")
        write_files(models, {"serving/1/model.onnx": BROKEN})
        with refused("INVALID_ARGUMENT"):
            daemon.client.load_model("serving")
        assert is_ready(daemon)
