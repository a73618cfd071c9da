"""./dev fuzz: fuzzes graph loading, requests and Quern's parsers, under ASan and UBSan."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fuzz import seeds

WORK = Path(os.environ["QUERN_CACHE"]) / "fuzz"


def run(target: str, arguments: list[object], output: int | None) -> int:
    built = Path(os.environ["QUERN_FUZZ_BUILD"])
    with tempfile.TemporaryDirectory() as scratch:
        seeds.write_repository(Path(scratch) / "models")
        variables = {
            "QUERN_FUZZ_TARGET": target,
            "QUERN_PLUGIN_DIR": str(built / "plugins/cpu"),
            "QUERN_MODEL_REPOSITORY": f"{scratch}/models",
            "TMPDIR": scratch,
        }
        command = [built / "test/fuzz/fuzzer", "-timeout=30", "-rss_limit_mb=4096", *arguments]
        return subprocess.run(
            list(map(str, command)), env={**os.environ, **variables}, stderr=output
        ).returncode


def fuzz(target: str, seconds: int) -> bool:
    """The corpus stays in the cache, so each run goes on from the last."""
    corpus, log = WORK / target, WORK / f"{target}.log"
    if not corpus.exists():
        inputs = list(seeds.BY_TARGET[target]())
        corpus.mkdir(parents=True)
        for index, content in enumerate(inputs):
            (corpus / f"seed{index}").write_bytes(content)
    limits = [f"-max_total_time={seconds}", f"-max_len={seeds.MAX_BYTES}"]
    with log.open("w") as output:
        status = run(target, [corpus, f"-artifact_prefix={corpus}-", *limits], output.fileno())
    text = log.read_text(errors="replace")
    if done := status == 0 and re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", text):
        print(f"{target}: nothing found in {int(done[1]):,} inputs; {int(done[2]):,} edges")
    else:
        saved = re.findall(r"Test unit written to (\S+)", text)
        print(f"{target}: FAILED; see {log}, or ./dev fuzz {target} --replay {' '.join(saved)}")
    return bool(done)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(seeds.BY_TARGET)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (600)")
    parser.add_argument("--replay", type=Path, help="run one saved input instead")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(seeds.BY_TARGET):
        parser.error(f"there is no target {', '.join(unknown)}")
    if options.replay:
        if len(options.targets) != 1:
            parser.error("--replay takes one target")
        return run(options.targets[0], [options.replay], None)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = pool.map(lambda t: fuzz(t, options.seconds), options.targets or seeds.BY_TARGET)
        return 0 if all(list(clean)) else 1


sys.exit(main())
