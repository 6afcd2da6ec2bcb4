"""The definition of a network: layers, input encoders, parameters and losses."""
