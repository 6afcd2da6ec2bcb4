"""Benchmarks of fastmlp. Run one from the repository root: `python -m benchmarks.speed.stress`."""
