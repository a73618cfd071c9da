"""Renders what deploy/ holds, and holds it to the real daemon."""

import json
import os
import re
import subprocess
import urllib.request

import pytest
import yaml
from harness import DIST, ROOT
from harness.daemon import Daemon
from serving import assert_right, expected_answer

KUBERNETES = ROOT / "deploy/kubernetes"
HELP = subprocess.check_output([DIST / "bin/quernd", "--help"], text=True)
VERSION = subprocess.check_output([DIST / "bin/quernd", "--version"], text=True).strip()
DEFAULT_PORTS = {n: int(p) for n, p in re.findall(r"--(\w+)-port [^\n]*\[(\d{4})\]", HELP)}


def render(folder):
    text = subprocess.check_output(["kustomize", "build", KUBERNETES / folder], text=True)
    resources = {}
    for resource in yaml.safe_load_all(text):
        resources.setdefault(resource["kind"], []).append(resource["spec"])
    return resources


def ports_of(container):
    given = re.findall(r"--(\w+)-port=(\d+)", " ".join(container["args"]))
    return DEFAULT_PORTS | {name: int(port) for name, port in given}


def check_container(container, repository, tmp_path):
    """Starts the daemon with its arguments, but for folders here and free ports."""
    ports = ports_of(container)
    named = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
    assert named.items() <= ports.items()
    assert all(f"Env:{variable['name']})" in HELP for variable in container.get("env", []))
    (writable,) = (m["mountPath"] for m in container["volumeMounts"] if not m.get("readOnly"))
    assert f"--data-dir={writable}" in container["args"]
    # Clients find new pods, and no grace cuts their calls short.
    ages = [flag.split("=")[0] for flag in container["args"] if "connection-age" in flag]
    assert ages == ["--grpc-max-connection-age"]
    flags = [re.sub(r"port=\d+", "port=0", flag) for flag in container["args"]]
    flags = [re.sub("=(/mnt)?/(?=models|data)", f"={tmp_path}/", flag) for flag in flags]
    with Daemon(*flags) as daemon:
        assert_right(daemon.client, expected_answer(repository))
        for probe in (value["httpGet"] for key, value in container.items() if "Probe" in key):
            assert named.get(probe["port"], probe["port"]) == ports["http"]
            with urllib.request.urlopen(f"http://{daemon.http_address}{probe['path']}") as reply:
                assert reply.status == 200
        return daemon.metrics()


@pytest.mark.parametrize(("folder", "tag"), [("base", VERSION), ("gpu", f"{VERSION}-cuda")])
def test_the_deployment(folder, tag, repository, tmp_path):
    resources = render(folder)
    pod = resources["Deployment"][0]["template"]
    (container,) = pod["spec"]["containers"]
    assert container["image"] == f"quern:{tag}"
    metrics = check_container(container, repository, tmp_path)

    ports = ports_of(container)
    assert int(pod["metadata"]["annotations"]["prometheus.io/port"]) == ports["metrics"]
    for service in resources["Service"]:
        assert service["selector"] == pod["metadata"]["labels"]
        assert all(ports[port["targetPort"]] == port["port"] for port in service["ports"])
    (budget,) = resources["PodDisruptionBudget"]
    assert budget["selector"]["matchLabels"] == pod["metadata"]["labels"]
    drain = int(re.search(r"--drain-time=(\d+)s", " ".join(container["args"]))[1])
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pause + drain < pod["spec"]["terminationGracePeriodSeconds"]

    # Only one daemon on a folder can keep uploads and state there.
    assert {"name": "data", "emptyDir": {}} in pod["spec"]["volumes"]

    adapter = (KUBERNETES / "prometheus-adapter-values.yaml").read_text()
    rules = yaml.safe_load(adapter)["rules"]["custom"]
    scalings = resources["HorizontalPodAutoscaler"][0]["metrics"]
    assert [each["pods"]["metric"]["name"] for each in scalings] == [r["name"]["as"] for r in rules]
    for rule in rules:
        series = re.findall(r"(\w+)\{", rule["seriesQuery"] + rule["metricsQuery"])
        assert {f"\n{name}{{" in metrics for name in series} == {True}


def test_the_kserve_runtime(repository, tmp_path):
    (runtime,) = render("kserve")["ServingRuntime"]
    (container,) = runtime["containers"]
    assert container["image"] == f"quern:{VERSION}"
    check_container(container, repository, tmp_path)
    assert (
        int(runtime["annotations"]["prometheus.kserve.io/port"]) == ports_of(container)["metrics"]
    )


def test_the_compose_file(repository):
    command = ["docker-compose", "-f", ROOT / "deploy/container/compose.yaml", "config"]
    text = subprocess.check_output(
        [*command, "--format=json"], env={**os.environ, "MODELS": str(repository)}
    )
    service = json.loads(text)["services"]["quern"]
    assert service["image"] == f"quern:{VERSION}"
    assert sorted(port["target"] for port in service["ports"]) == sorted(DEFAULT_PORTS.values())
    containerfile = (ROOT / "deploy/container/Containerfile").read_text()
    folders = re.findall(r"QUERN_\w+=(/\w+)", containerfile)
    assert sorted(volume["target"] for volume in service["volumes"]) == folders
