"""A daemon whose device a test can hold, with a plugin that waits for a file."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor

import tritonclient.grpc as triton
from checks import until
from harness.daemon import Daemon
from harness.graphs import Builder, normal

X = {"x": normal(1, 4)}
# A request overtakes those that have proved long, until a core has this many under way.
MOST_UNDER_WAY = 4


def softmax():
    graph = Builder()
    return graph.model(graph.node("Softmax", graph.input("x", [1, 4]), name="gate"))


class GatedDaemon(Daemon):
    def __init__(self, plugins, *flags, threads=1, **options):
        self.gate = plugins / "gate"
        self.pool = ThreadPoolExecutor(20)
        super().__init__(
            f"--plugin-dir={plugins}",
            "--tuning=heuristic",
            f"--threads={threads}",
            *flags,
            env={"GATE": str(self.gate)},
            **options,
        )

    def load_gated(self, name, **config):
        self.load(name, softmax(), config=config, **{"pin.gate": "faulty/waiting"})

    @contextlib.contextmanager
    def closed(self):
        self.gate.touch()
        try:
            yield
        finally:
            self.gate.unlink()

    def arrivals(self):
        """How many kernels have come to the gate since it closed."""
        return len(self.gate.read_bytes())

    @contextlib.contextmanager
    def busy(self):
        """Nothing else starts meanwhile, if the daemon has one thread."""
        names = [f"long{i}" for i in range(MOST_UNDER_WAY)]
        for name in names:
            self.load_gated(name)
        with self.closed():
            requests = [self.pool.submit(self.infer, name, X) for name in names]
            until(lambda: self.arrivals() == len(names))
            yield
        for request in requests:
            request.result()

    def pending(self):
        return self.metric("nv_inference_pending_request_count")

    def enqueue(self, name, inputs, **options):
        before = self.pending()
        future = self.pool.submit(self.infer, name, inputs, **options)
        until(lambda: self.pending() > before)
        return future

    def batches(self, name):
        statistics = self.client.get_inference_statistics(name).model_stats[0]
        return {batch.batch_size: batch.compute_infer.count for batch in statistics.batch_stats}


def counter():
    """Answers with how many requests it has run."""
    graph = Builder()
    total = graph.quern("Variable", graph.constant([0]), name="total")
    graph.input("x", [1, 4])
    return graph.model(graph.quern("AddUpdate", total, graph.constant([1]), name="y"))


def open_stream(daemon, **options):
    answers = queue.Queue()
    client = triton.InferenceServerClient(daemon.address)
    client.start_stream(lambda result, error: answers.put(error or result), **options)
    return client, lambda: answers.get(timeout=60)
