"""Applications, scenarios and their settings."""
