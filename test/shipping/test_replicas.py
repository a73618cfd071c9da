"""Two daemons behind nginx, sharing a repository and an exported cache."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness.daemon import Daemon
from serving import (
    assert_right,
    connect_when_ready,
    expected_answer,
    free_ports,
    start_nginx,
    stopped_afterwards,
)

CLIENTS = 8
RESTARTS = 6


def wait_until_it_serves(replica, loads):
    deadline = time.monotonic() + 60
    while replica.statistics("net").success.count < 50 and not any(each.done() for each in loads):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_restarting_each_in_turn_fails_no_request(repository, tmp_path):
    ports, expected = free_ports(3), expected_answer(repository)
    cache = repository / "algorithms.cache"
    lives = [contextlib.ExitStack(), contextlib.ExitStack()]
    stop = threading.Event()

    def start(index):
        flags = [f"--model-repository={repository}", f"--import-cache={cache}", "--threads=1"]
        return lives[index].enter_context(Daemon(*flags, f"--grpc-port={ports[1 + index]}"))

    def send(proxy):
        with connect_when_ready(ports[0], proxy) as client:
            while not stop.is_set():
                assert_right(client, expected)

    with lives[0], lives[1], stopped_afterwards(start_nginx(tmp_path, ports)) as proxy:
        first = start(0)
        assert first.metric("quern_tuning_trials_total") > 0
        first.query("cache", "export", cache)
        assert start(1).metric("quern_tuning_trials_total") == 0
        with ThreadPoolExecutor(CLIENTS) as pool:
            loads = [pool.submit(send, proxy) for _ in range(CLIENTS)]
            try:
                wait_until_it_serves(first, loads)
                for restart in range(RESTARTS):
                    lives[restart % 2].close()
                    replica = start(restart % 2)
                    wait_until_it_serves(replica, loads)
                    assert replica.metric("quern_tuning_trials_total") == 0
            finally:
                stop.set()
            for load in loads:
                load.result()
