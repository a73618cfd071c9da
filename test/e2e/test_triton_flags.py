"""`tritonserver`'s command lines, given to `quernd` as they are."""

import json
import re
import subprocess

import grpc
import pytest
import tritonclient.grpc as triton
from checks import failure_to_start, make_certificates, refused, rest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import DIST
from harness.daemon import Daemon
from harness.networks import scaler
from harness.process import DaemonProcess
from harness.repositories import write_files
from test_repository import X, factor


@pytest.fixture
def models(tmp_path):
    write_files(tmp_path / "models", {"m/1/model.onnx": scaler(2)})
    return tmp_path / "models"


@pytest.mark.parametrize(
    ("line", "ignored"),
    [
        ("tritonserver --model-store={} --allow-grpc=true --allow-http=true", []),
        (
            "/opt/tritonserver/bin/tritonserver --model-store {} --model-control-mode=POLL "
            "--repository-poll-secs=5 --strict-readiness false --allow-client-shm true",
            [],
        ),
        (
            "--model-repo={} --strict-model-config false --log-verbose=0 --log-format=ISO8601 "
            "--cuda-memory-pool-byte-size=0:1024 --cuda-memory-pool-byte-size=1:1024 "
            "--disable-auto-complete-config --allow-sagemaker=False --rate-limit off "
            "--exit-on-error=false --exit-timeout-secs 5 --log-info=1 --grpc-use-ssl=false "
            "--grpc-keepalive-time=10000 --grpc-keepalive-permit-without-calls true",
            [
                "--cuda-memory-pool-byte-size",
                "--disable-auto-complete-config",
                "--strict-model-config",
            ],
        ),
    ],
)
def test_a_command_line_serves_its_models(models, line, ignored):
    with Daemon(*line.format(models).split()) as daemon:
        assert factor(daemon, "m") == 2
        assert sorted(re.findall(r"ignoring (\S+),", daemon.log)) == ignored


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("--cache-config local,size=1048576", "--cache-config: Quern has no response cache"),
        ("--http-restricted-api=model-repository:key=0", "--admin-token-file"),
        ("--allow-vertex-ai true", "--allow-vertex-ai"),
        ("--model-repository=s3://bucket/models", "only local folders"),
        ("--load-model=m", "--load-model requires --model-control-mode=explicit"),
        ("--model-control-mode=explicit --load-model=* --load-model=m", "stand alone"),
        ("--model-control-mode=watch", "explicit"),
        ("--grpc-use-ssl=1 --grpc-server-cert=a.pem", "requires --grpc-server-key"),
        ("--allow-http=0 --allow-grpc off", "both false"),
        ("--log-verbose=loud", "--log-verbose"),
        ("--allow-metrics perhaps", "perhaps"),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(line, reason):
    command = [DIST / "bin/quernd", "--data-dir=/dev/null", *line.split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert reason in result.stderr


def test_transports_and_metrics_can_be_turned_off(models):
    flags = f"--model-store={models}", "--allow-http", "false", "--allow-cpu-metrics=0"
    with Daemon(*flags) as daemon:
        assert "HTTP on no port" in daemon.log
        assert factor(daemon, "m") == 2
        assert "nv_cpu" not in daemon.metrics()
        assert daemon.metric("nv_model_load_duration_secs", 'model="m"') > 0
    with DaemonProcess("--allow-grpc=false", "--allow-metrics=false") as daemon:
        assert daemon.log.count("no port") == 2
        assert rest(daemon, "/v2/health/ready") == (200, {"ready": True})


@pytest.mark.parametrize("public", ["grpc", "http"])
def test_one_public_address_closes_administration(public):
    with Daemon(f"--{public}-address=0.0.0.0") as daemon:
        assert daemon.log.count("0.0.0.0") == 1
        with refused("PERMISSION_DENIED", "loopback"):
            daemon.load("m", scaler(2))
        assert rest(daemon, "/v2/repository/models/m/unload", {})[0] == 403


def test_tritons_tls_covers_grpc_alone(tmp_path):
    make_certificates(tmp_path)
    line = "--grpc-use-ssl-mutual=1 --grpc-server-cert={0}/server.pem "
    line += "--grpc-server-key={0}/server.key --grpc-root-cert={0}/client.pem"
    with Daemon(*line.format(tmp_path).split()) as daemon:
        assert rest(daemon, "/v2/health/live") == (200, {"live": True})
        trust = {"ssl": True, "root_certificates": f"{tmp_path}/server.pem"}
        for client in (daemon.client, triton.InferenceServerClient(daemon.address, **trust)):
            with refused("UNAVAILABLE"):
                client.is_server_live()
        assert triton.InferenceServerClient(
            daemon.address,
            certificate_chain=f"{tmp_path}/client.pem",
            private_key=f"{tmp_path}/client.key",
            **trust,
        ).is_server_live()


def test_exit_on_error_names_the_model(models):
    with Daemon(f"--model-store={models}", "--exit-on-error=true") as daemon:
        assert factor(daemon, "m") == 2
    write_files(models, {"broken/1/model.onnx": b"nonsense"})
    assert "model 'broken'" in failure_to_start(f"--model-store={models}", "--exit-on-error", "1")


def test_the_log_follows_tritons_flags(models):
    write_files(models, {"broken/1/model.onnx": b"nonsense"})
    ports = [f"--{name}-port=0" for name in ("grpc", "http", "metrics")]
    command = [DIST / "bin/quernd", f"--model-store={models}", "--log-format=json", *ports]

    def levels(*flags):
        ended = subprocess.run(
            [*command, "--exit-on-error", *flags], capture_output=True, timeout=30
        )
        return {json.loads(line)["level"] for line in ended.stderr.splitlines()}

    assert levels("--log-verbose", "true") >= {"info", "warning", "error"}
    assert levels("--log-info", "false") == {"warning", "error"}
    assert levels("--log-warning=0") == {"info", "error"}


def test_small_answers_are_tritons(daemon):
    with grpc.insecure_channel(daemon.address) as channel:
        request = health_pb2.HealthCheckRequest(service="inference.GRPCInferenceService")
        status = health_pb2_grpc.HealthStub(channel).Check(request).status
    assert status == health_pb2.HealthCheckResponse.SERVING
    daemon.client.unload_model("nobody")
    assert rest(daemon, "/v2/repository/models/nobody/unload", {})[0] == 200
    strictly = {"parameters": {"quern.must_exist": True}}
    assert rest(daemon, "/v2/repository/models/nobody/unload", strictly)[0] == 404
    assert rest(daemon, "/v2/models/nobody/ready") == (400, {"ready": False})
    daemon.load("backed", scaler(2), config={"backend": "onnxruntime"})
    assert daemon.infer("backed", X)["y"][0, 0] == 2
    assert daemon.client.get_model_metadata("backed").platform == "onnxruntime_onnx"
    assert daemon.client.get_model_config("backed").config.platform == "onnxruntime_onnx"
