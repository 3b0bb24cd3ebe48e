"""The Python interface: each function runs a pipeline, and returns what `report` makes of it."""
