import numpy as np
import pandas as pd
import pytest


def pytest_collection_modifyitems(items):
    """Ignore ConvergenceWarning, because most estimator tests set a low max_iter."""
    for item in items:
        if item.path.parent.name == "estimators":
            item.add_marker(
                pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
                append=False,
            )


@pytest.fixture
def table():
    """Return a mixed-type data frame and a target that depends on its first five columns."""
    rng = np.random.default_rng(0)
    row_count = 600
    size = rng.normal(size=row_count)
    color = rng.choice(["red", "green", "blue"], row_count)
    grade = rng.choice([10, 20, 30], row_count)
    is_new = rng.random(row_count) < 0.5
    is_age_missing = rng.random(row_count) < 0.3
    frame = pd.DataFrame(
        {
            "size": 1e6 + 1e3 * size,
            "colour": color,
            "grade": pd.Categorical(grade),
            "is_new": is_new,
            "age": pd.Series(rng.integers(0, 90, row_count), dtype="Int64").mask(is_age_missing),
            "constant": 7.0,
            "empty": np.nan,
        }
    )
    target = size + 2 * (color == "red") + 2 * (grade == 20) - 2 * is_new + 2 * is_age_missing
    return frame, target
