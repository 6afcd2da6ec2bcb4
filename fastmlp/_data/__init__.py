"""Validated training data, its splits, its scalers and metrics."""
