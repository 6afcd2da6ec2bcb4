"""Fit, save and load an estimator on a table with categories and missing values."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fastmlp

rng = np.random.default_rng(0)
homes = pd.DataFrame(
    {
        "area": rng.lognormal(4.4, 0.4, 2000),
        "district": rng.choice(["center", "harbor", "suburb"], 2000),
        "built": rng.integers(1900, 2020, 2000),
    }
)
price_per_square_meter = homes.district.map({"center": 9000, "harbor": 6500, "suburb": 4000})
price = homes.area * (price_per_square_meter + 20 * abs(homes.built - 1970))
homes["built"] = homes.built.mask(rng.random(2000) < 0.1)

model = fastmlp.MLPRegressor(random_state=0).fit(homes[:1500], price[:1500])
with tempfile.TemporaryDirectory() as directory:
    model.save(Path(directory, "prices.safetensors"))
    model = fastmlp.load(Path(directory, "prices.safetensors"))

score = model.score(homes[1500:], price[1500:])
print(f"test R²: {score:.3f}")
assert score > 0.98
