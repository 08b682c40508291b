"""Secure aggregation and differential privacy. docs/privacy.md has the threat model."""

MIN_SITE_COUNT = 3  # in a secure sum: of two sites, each could subtract its own update
MAX_SITE_COUNT = 100  # recovering the keys takes the server time cubic in the site count
