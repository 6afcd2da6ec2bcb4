"""Model files, checkpoints, snapshots for the C API, importers and exporters."""
