"""The fit of an estimator: from its parameters and validated data to a trained model."""
