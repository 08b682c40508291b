"""Gymnasium's control tasks, with dynamics that differ from site to site."""
