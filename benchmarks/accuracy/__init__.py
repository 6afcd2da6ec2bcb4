"""Benchmarks of test error."""
