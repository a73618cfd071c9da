"""A real Prometheus scrapes daemons as if they were pods, and answers the adapter's queries."""

import contextlib
import json
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import yaml
from harness import ROOT
from harness.daemon import Daemon
from harness.graphs import normal
from harness.networks import perceptron, scaler
from serving import free_ports, stopped_afterwards
from tritonclient.utils import InferenceServerException

KUBERNETES = ROOT / "deploy/kubernetes"
# In place of the queries' minute.
WINDOW_SECONDS = 2
BATCHING = {"max_batch_size": 8, "dynamic_batching": {"max_queue_delay_microseconds": 100_000}}


def start_prometheus(folder, address, pods):
    targets = [
        {"targets": [daemon.metrics_address], "labels": {"namespace": "test", "pod": name}}
        for name, daemon in pods.items()
    ]
    job = {"job_name": "pods", "scrape_interval": "200ms", "static_configs": targets}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    command = ["prometheus", f"--web.listen-address={address}", "--log.level=error"]
    return subprocess.Popen(command, cwd=folder)


def ask(address, query):
    """A number for each pod."""
    url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
    with urllib.request.urlopen(url, timeout=60) as reply:
        results = json.load(reply)["data"]["result"]
    return {each["metric"]["pod"]: float(each["value"][1]) for each in results}


def wait_for_a_whole_window(address, pods):
    deadline = time.monotonic() + 60
    while True:
        with contextlib.suppress(OSError):
            if ask(address, f"up offset {WINDOW_SECONDS}s").keys() == pods.keys():
                return
        assert time.monotonic() < deadline
        time.sleep(0.1)


def metrics_over_target(address):
    """For each pod, those of the autoscaler's metrics that ask for more pods."""
    adapter = yaml.safe_load((KUBERNETES / "prometheus-adapter-values.yaml").read_text())
    queries = {rule["name"]["as"]: rule["metricsQuery"] for rule in adapter["rules"]["custom"]}
    autoscaler = yaml.safe_load((KUBERNETES / "base/autoscaler.yaml").read_text())
    over = {}
    for metric in (each["pods"] for each in autoscaler["spec"]["metrics"]):
        name, target = metric["metric"]["name"], metric["target"]["averageValue"]
        query = queries[name].replace("<<.LabelMatchers>>", 'namespace="test"')
        query = query.replace("<<.GroupBy>>", "pod").replace("[1m]", f"[{WINDOW_SECONDS}s]")
        for pod, value in ask(address, query).items():
            over.setdefault(pod, [])
            # The comparison is so written that a NaN counts.
            if not value <= int(target.removesuffix("m")) / 1000:
                over[pod].append(name)
    return over


def test_load_and_refusals_add_pods_but_a_batching_delay_does_not(tmp_path):
    address, stop = f"127.0.0.1:{free_ports(1)[0]}", threading.Event()

    def send(daemon, x):
        while not stop.is_set():
            with contextlib.suppress(InferenceServerException):
                daemon.infer("m", {"x": x})
                continue
            time.sleep(0.05)

    with contextlib.ExitStack() as running:
        pods = {
            name: running.enter_context(Daemon("--threads=1", "--tuning=heuristic", *flags))
            for name, *flags in [["unused"], ["idle"], ["busy"], ["refusing", "--max-queue-size=1"]]
        }
        for name in ("unused", "idle", "refusing"):
            pods[name].load("m", scaler(2), config=BATCHING)
        pods["busy"].load("m", perceptron(256, 64))
        running.enter_context(stopped_afterwards(start_prometheus(tmp_path, address, pods)))
        clients = [("idle", normal(1, 4))] + [
            ("refusing", normal(1, 4)),
            ("busy", normal(256, 256)),
        ] * 3
        pool = running.enter_context(ThreadPoolExecutor(len(clients)))
        running.callback(stop.set)
        for name, x in clients:
            pool.submit(send, pods[name], x)
        wait_for_a_whole_window(address, pods)
        over = metrics_over_target(address)
        assert pods["idle"].statistics("m").success.count > 0
    assert over == {
        "unused": [],
        "idle": [],
        "busy": ["quern_busy_share"],
        "refusing": ["quern_refused_share"],
    }
