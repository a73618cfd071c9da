"""What the end-to-end tests, the benchmarks and the demo share."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIST = ROOT / "dist"
