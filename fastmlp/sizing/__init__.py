"""Selection of hidden layer sizes: data-free rules, search, growing and pruning."""

from fastmlp.sizing._criterion import (
    Assessment,
    assess,
    connection_dimension,
    expectation_dimension,
    fractal,
    rules,
)
from fastmlp.sizing._dimension import fractal_dimension
from fastmlp.sizing._grow import grow
from fastmlp.sizing._prune import prune
from fastmlp.sizing._search import search
from fastmlp.sizing._trials import Selection, Trial

__all__ = [
    "Assessment",
    "Selection",
    "Trial",
    "assess",
    "connection_dimension",
    "expectation_dimension",
    "fractal",
    "fractal_dimension",
    "grow",
    "prune",
    "rules",
    "search",
]
