"""Episode sampling."""
