"""Conversion of plain weights and of other libraries' models to a `Model`."""
