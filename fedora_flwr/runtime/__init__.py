"""Flower's processes on this machine."""
