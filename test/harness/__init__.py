"""What the end-to-end tests, the benchmarks and the demo share."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = Path(os.environ.get("QUERN_DIST", ROOT / "dist"))
