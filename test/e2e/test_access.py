"""TLS, tokens and web pages."""

import http.client
import socket
import ssl

import grpc
import http2
import pytest
import tritonclient.grpc as triton
from checks import failure_to_start, make_certificates, refused, refuses_connections, rest, until
from google.protobuf import descriptor_pool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness.daemon import Daemon
from harness.networks import scaler
from harness.repositories import write_files
from tritonclient.grpc import service_pb2

OPEN_CALLS = {"ServerLive", "ServerReady"}
ADMINISTRATION = {
    "RepositoryModelLoad",
    "RepositoryModelUnload",
    "LogSettings",
    "TraceSetting",
    "UploadModel",
    "ProfileOperator",
    "ExportModel",
    "GetState",
    "SetState",
    "ResetState",
    "ExportCache",
    "ImportCache",
    "ClearCache",
}


def denied_calls(daemon, token, headers=(), options=()):
    """Makes every call that reflection lists, with an empty request."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    metadata += headers
    calls, denied = set(), set()
    with grpc.insecure_channel(daemon.address, options) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        for service in ("inference.GRPCInferenceService", "quern.v1.Quern"):
            for method in pool.FindServiceByName(service).methods:
                calls.add(method.name)
                try:
                    list(
                        channel.stream_stream(f"/{service}/{method.name}")(
                            iter([b""]), metadata=metadata
                        )
                    )
                except grpc.RpcError as error:
                    if error.code() in (
                        grpc.StatusCode.UNAUTHENTICATED,
                        grpc.StatusCode.PERMISSION_DENIED,
                    ):
                        denied.add(method.name)
    return calls, denied


def http_statuses(daemon, token, **headers):
    headers |= {"Authorization": f"bearer {token}"} if token else {}
    requests = [
        ("/v2/health/live", None),
        ("/v2/repository/index", {}),
        ("/v2/repository/models/m/unload", {}),
    ]
    return [rest(daemon, path, body, **headers)[0] for path, body in requests]


def test_tokens_are_enforced_alike_on_every_call(tmp_path):
    write_files(
        tmp_path,
        {
            "user": "user-secret\r\n".encode("utf-8-sig"),
            "admin": "admin-secret\n",
            "m.onnx": scaler(2),
        },
    )
    with Daemon(
        f"--inference-token-file={tmp_path}/user", f"--admin-token-file={tmp_path}/admin"
    ) as daemon:
        for token in (None, "user-secre", "user-secretx"):
            calls, denied = denied_calls(daemon, token)
            assert (calls - denied, http_statuses(daemon, token)) == (OPEN_CALLS, [200, 401, 401])
        assert (denied_calls(daemon, "user-secret")[1], http_statuses(daemon, "user-secret")) == (
            ADMINISTRATION,
            [200, 200, 403],
        )
        assert (denied_calls(daemon, "admin-secret")[1], http_statuses(daemon, "admin-secret")) == (
            set(),
            [200, 200, 200],
        )
        assert (
            "administration token"
            in daemon.run("load", tmp_path / "m.onnx", f"--token-file={tmp_path}/user").stderr
        )
        daemon.query("load", tmp_path / "m.onnx", f"--token-file={tmp_path}/admin")
        assert (
            "administration token"
            in daemon.run("plan", tmp_path / "m.onnx", f"--token-file={tmp_path}/user").stderr
        )
        assert "token" in daemon.run("plan", "resnet.v2").stderr
        assert "secret" not in daemon.log


@pytest.mark.parametrize("content", [b"", b"\n", b"one\ntwo\n", "token".encode("utf-16")])
def test_a_token_file_that_holds_no_token_stops_the_start(tmp_path, content):
    write_files(tmp_path, {"token": content})
    assert f"{tmp_path}/token: " in failure_to_start(f"--admin-token-file={tmp_path}/token")


def test_beyond_loopback_administration_has_to_be_opened(tmp_path):
    with Daemon("--host=0.0.0.0", f"--grpc-socket={tmp_path}/grpc") as daemon:
        assert (denied_calls(daemon, None)[1], http_statuses(daemon, None)) == (
            ADMINISTRATION,
            [200, 200, 403],
        )
        with refused("NOT_FOUND"):
            triton.InferenceServerClient(f"unix:{tmp_path}/grpc").load_model("m")
    with Daemon("--host=0.0.0.0", "--open-administration") as daemon:
        assert http_statuses(daemon, None) == [200, 200, 200]


def test_a_proxy_makes_no_stranger_an_administrator(tmp_path):
    forwarded = [("x-forwarded-for", "192.0.2.7")]
    with Daemon("--allowed-host=proxy.example", f"--grpc-socket={tmp_path}/grpc") as daemon:
        for header in ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP"):
            assert denied_calls(daemon, None, [(header.lower(), "a")])[1] == ADMINISTRATION
            assert http_statuses(daemon, None, **{header: "a"}) == [200, 200, 403]
        assert http_statuses(daemon, None, Host="proxy.example") == [200, 200, 403]
        for authority, denied in [
            ("quern", ADMINISTRATION),
            ("localhost:1", set()),
            ("0.0.0.0:1", set()),
        ]:
            options = [("grpc.default_authority", authority)]
            assert denied_calls(daemon, None, options=options)[1] == denied
        with refused("PERMISSION_DENIED", "through a proxy"):
            triton.InferenceServerClient(f"unix:{tmp_path}/grpc").unload_model("m", dict(forwarded))
    write_files(tmp_path, {"admin": "secret"})
    for flag in ("--open-administration", f"--admin-token-file={tmp_path}/admin"):
        with Daemon(flag) as daemon:
            assert denied_calls(daemon, "secret", forwarded)[1] == set()
            assert http_statuses(daemon, "secret", **dict(forwarded)) == [200, 200, 200]


def test_a_web_page_cannot_drive_it():
    with Daemon("--allowed-host=proxy.example") as daemon:
        daemon.load("m", scaler(2))
        for headers in [
            {"Origin": "https://page.example"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "page.example:8000"},
            {"Host": "127.0.0.1.page.example"},
        ]:
            assert rest(daemon, "/v2/repository/models/m/unload", {}, **headers)[0] == 403, headers
        for host in ("localhost:1", "[::1]", "[::1]:80", "Proxy.example:443"):
            assert rest(daemon, "/v2/models/m/ready", Host=host, Sec_Fetch_Site="none")[0] == 200, (
                host
            )


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    make_certificates(folder)
    return folder


def admits(daemon, keys, identity):
    """Over gRPC with Triton's client and with ours, and over HTTP."""
    context = ssl.create_default_context(cafile=keys / "server.pem")
    files, flags = {}, [f"--tls-ca={keys}/server.pem"]
    if identity:
        certificate, key = f"{keys}/{identity}.pem", f"{keys}/{identity}.key"
        context.load_cert_chain(certificate, key)
        files = {"certificate_chain": certificate, "private_key": key}
        flags += [f"--client-cert={certificate}", f"--client-key={key}"]

    def over_grpc():
        triton.InferenceServerClient(
            daemon.address, ssl=True, root_certificates=f"{keys}/server.pem", **files
        ).is_server_live()

    def over_http():
        connection = http.client.HTTPSConnection(daemon.http_address, context=context)
        connection.request("GET", "/v2")
        connection.getresponse().close()
        connection.close()

    outcomes = [daemon.run("list", *flags).returncode == 0]
    for attempt in (over_grpc, over_http):
        try:
            attempt()
            outcomes.append(True)
        except (OSError, triton.InferenceServerException):
            outcomes.append(False)
    return outcomes


def test_tls_and_mutual_tls(keys):
    flags = [f"--tls-cert={keys}/server.pem", f"--tls-key={keys}/server.key"]
    with Daemon(*flags) as daemon:
        assert admits(daemon, keys, None) == [True] * 3
        with refused("UNAVAILABLE"):
            daemon.client.is_server_live()
    with Daemon(*flags, f"--tls-client-ca={keys}/client.pem") as daemon:
        for identity in (None, "stranger", "client"):
            assert admits(daemon, keys, identity) == [identity == "client"] * 3
    assert "its unencrypted key" in failure_to_start(flags[0], f"--tls-key={keys}/client.key")
    assert "No such file" in failure_to_start(*flags, f"--tls-client-ca={keys}/absent")


def test_the_clients_pem_files_as_people_save_them(keys, tmp_path, monkeypatch):
    pem, ca = (keys / "server.pem").read_text(), tmp_path / "ca"
    with Daemon(f"--tls-cert={keys}/server.pem", f"--tls-key={keys}/server.key") as daemon:
        for newline in ("\r\n", "\r"):
            ca.write_text(pem, encoding="utf-8-sig", newline=newline)
            daemon.query("list", f"--tls-ca={ca}")
        for content in (ssl.PEM_cert_to_DER_cert(pem), pem.encode("utf-16")):
            ca.write_bytes(content)
            assert (
                "ca: expected a certificate in PEM" in daemon.run("list", f"--tls-ca={ca}").stderr
            )
        flags = [f"--{name}={keys}/server.pem" for name in ("tls-ca", "client-cert", "client-key")]
        refusal = daemon.run("list", *flags).stderr
        assert "expected an unencrypted key" in refusal
        monkeypatch.setenv("QUERN_CLIENT_KEY", f"{keys}/server.pem")
        assert daemon.run("list", *flags[:2]).stderr == refusal


def test_a_handshake_under_way_when_the_daemon_stops_still_brings_its_call(keys):
    context = ssl.create_default_context(cafile=keys / "server.pem")
    context.set_alpn_protocols(["h2"])
    with Daemon(f"--tls-cert={keys}/server.pem", f"--tls-key={keys}/server.key") as daemon:
        host, port = daemon.address.split(":")
        early, later = (socket.create_connection((host, int(port)), timeout=60) for _ in range(2))
        # Connections are accepted in order, so this shows that the daemon has the early one.
        context.wrap_socket(later, server_hostname=host).close()
        daemon.process.terminate()
        until(lambda: refuses_connections(daemon))
        with http2.Connection(context.wrap_socket(early, server_hostname=host)) as link:
            reply = link.call("/inference.GRPCInferenceService/ServerLive", b"")
        assert service_pb2.ServerLiveResponse.FromString(reply).live
        assert daemon.process.wait(timeout=20) == 0
