"""Named feature groups."""
