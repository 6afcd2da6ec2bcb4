"""Row hashes, for duplicate detection and dataset fingerprints."""

import numpy as np

from fastmlp._utils.arrays import Array, SparseRows, Table, iterate_row_blocks

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_rows(table: Table, row_indices: Array) -> Array:
    """Return a uint64 for each row that depends on its values but not on their dtype."""
    factors = np.random.default_rng(0).integers(2**63, size=table.shape[1], dtype=np.uint64) * 2 + 1
    if isinstance(table, SparseRows):
        terms = _hash_values(table.values) * np.take(factors, table.column_indices)
        return np.diff(np.insert(terms.cumsum(), 0, 0)[table.row_starts])[row_indices]
    blocks = iterate_row_blocks(table, row_indices)
    return np.concatenate([_hash_values(block) @ factors for _, block in blocks])


def _hash_values(values: Array) -> Array:
    bits: Array = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # the sum turns -0 into 0
    bits = (bits ^ bits >> np.uint64(32)) * HASH_MULTIPLIER
    return bits ^ bits >> np.uint64(29)
