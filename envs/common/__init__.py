"""Errors, field types and compilation."""
