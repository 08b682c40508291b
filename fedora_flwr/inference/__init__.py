"""Trained policies and heuristics in use."""
