"""The compiled engines: one for each instruction set and dtype."""
