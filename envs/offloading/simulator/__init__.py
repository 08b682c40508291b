"""State and dynamics."""
