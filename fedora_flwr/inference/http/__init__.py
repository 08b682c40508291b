"""`serve --http`: the online scheduler as an HTTP service."""
