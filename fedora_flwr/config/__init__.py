"""Settings: their schema, their layers, and the user code that they name."""
