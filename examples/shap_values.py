"""Compute SHAP values for an estimator's raw columns, using `encode` and `network_`."""

import numpy as np
import pandas as pd
import shap

from fastmlp import MLPRegressor

rng = np.random.default_rng(0)
orders = pd.DataFrame(
    {
        "order_date": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(365, size=1000), "D"),
        "carrier": rng.choice(["post", "courier"], 1000),
        "weight": [f"{kg:.1f} kg" for kg in rng.uniform(0, 30, 1000)],
    }
)
delivery_days = 3 * (orders.carrier == "post") + (orders.order_date.dt.day_of_week > 4)
model = MLPRegressor(random_state=0).fit(orders, delivery_days)

X_encoded = model.encode(orders)
explainer = shap.KernelExplainer(lambda X: model.network_.predict(X)[:, 0], X_encoded[:50])
shap_values = explainer.shap_values(X_encoded[:100], silent=True)
importance = pd.DataFrame(shap_values, columns=orders.columns).abs().mean()
print(importance.round(2))
assert importance.carrier > importance.order_date > 10 * importance.weight
