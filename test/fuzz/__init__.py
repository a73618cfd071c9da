"""Runs libFuzzer on each of the targets in targets.h."""
