"""Defaults, methods and presets, as YAML."""
