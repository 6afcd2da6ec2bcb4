"""The harness (timing, metrics, reporting, cli), and the inputs that benchmarks share."""
