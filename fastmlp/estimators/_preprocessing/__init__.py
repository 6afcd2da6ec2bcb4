"""Conversion of raw tables and targets to numbers, and the choice of input encoders."""
