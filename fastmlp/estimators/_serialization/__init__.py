"""The stored form of an estimator, apart from its network."""
