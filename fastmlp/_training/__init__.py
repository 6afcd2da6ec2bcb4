"""The trainer, its callbacks and the solvers."""
