"""Convert a scikit-learn pipeline of a scaler and an MLP to a Network."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastmlp import Network

X, y = load_wine(return_X_y=True)
mlp = MLPClassifier([16], solver="lbfgs", random_state=0)
pipeline = make_pipeline(StandardScaler(), mlp).fit(X, y)

net = Network.from_sklearn(pipeline)
print(net)
assert np.allclose(net.predict(X), pipeline.predict_proba(X))
