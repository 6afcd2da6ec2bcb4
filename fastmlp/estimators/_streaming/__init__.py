"""`partial_fit` for the estimators: the schema, encoder and target scale follow the stream."""
