"""Triton's log settings, by flag and through its clients."""

import json
import subprocess

import pytest
import tritonclient.http as triton_http
from checks import failure_to_start, refused, rest
from harness import DIST
from harness.daemon import Daemon
from harness.networks import scaler

DEFAULTS = {
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_verbose_level": 0,
    "log_format": "text",
    "log_file": "",
}


def plain(response):
    return {key: value.ListFields()[0][1] for key, value in response.settings.items()}


def test_each_level_turns_off_by_itself():
    with Daemon() as daemon:

        def logged(name):
            daemon.load(name, scaler(2))
            with refused("INVALID_ARGUMENT"):
                daemon.load(name, b"nonsense")
            return [f"{verb} model '{name}'" in daemon.log for verb in ("loaded", "cannot load")]

        assert plain(daemon.client.get_log_settings()) == DEFAULTS
        changed = daemon.client.update_log_settings({"log_warning": False})
        assert plain(changed) == DEFAULTS | {"log_warning": False}
        assert logged("first") == [True, False]
        client = triton_http.InferenceServerClient(daemon.http_address)
        wanted = {"log_info": False, "log_warning": True, "log_format": "json"}
        assert client.update_log_settings(wanted) == client.get_log_settings() == DEFAULTS | wanted
        assert logged("second") == [False, True]
        assert json.loads(daemon.log.splitlines()[-1])["level"] == "warning"


@pytest.mark.parametrize(
    ("setting", "status"),
    [
        ({"log_error": "no"}, 400),
        ({"log_verbose_level": -1}, 400),
        ({"log_verbose_level": 2**32}, 400),
        ({"log_format": "xml"}, 400),
        ({"log_colour": True}, 400),
        ({"log_file": "elsewhere"}, 501),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(daemon, setting, status):
    answer = rest(daemon, "/v2/logging", {"log_info": False} | setting)
    assert (answer[0], next(iter(setting)) in answer[1]["error"]) == (status, True)
    assert rest(daemon, "/v2/logging") == (200, DEFAULTS)


def test_flags_give_the_first_settings():
    with Daemon("--log-verbose=2", "--log-error=false", "--log-format=ISO8601") as daemon:
        wanted = {"log_verbose_level": 2, "log_error": False, "log_format": "ISO8601"}
        assert rest(daemon, "/v2/logging") == (200, DEFAULTS | wanted)


def test_a_log_file_is_appended_to(tmp_path):
    (file := tmp_path / "quern.log").write_text("earlier\n")
    command = [DIST / "bin/quernd", f"--log-file={file}", f"--model-store={tmp_path}/absent"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (ended.returncode, ended.stderr) == (1, "")
    lines = file.read_text().splitlines()
    assert (lines[0], "absent" in lines[-1]) == ("earlier", True)
    assert "--log-file" in failure_to_start(f"--log-file={tmp_path}")
