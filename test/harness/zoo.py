"""Real models as ONNX files, exported once into the user's cache folder."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT

EXPORTER = ROOT / "tools/export_model.py"
HUB_UNREACHABLE = 3


class HubUnreachableError(Exception):
    pass


def fetch(name: str) -> Path:
    """Returns the folder that tools/export_model.py fills for this name."""
    version = hashlib.sha256(EXPORTER.read_bytes()).hexdigest()[:12]
    folder = Path(os.environ["QUERN_CACHE"], "models", version, name)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        result = subprocess.run([os.environ["QUERN_EXPORT_PYTHON"], EXPORTER, name, draft])
        if result.returncode == HUB_UNREACHABLE:
            raise HubUnreachableError(name)
        result.check_returncode()
        draft.rename(folder)
    return folder
