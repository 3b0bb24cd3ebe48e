"""From a model and its corpus to extraction rates and laws."""
