"""Measurements beside their peers. Run `python -m benchmarks` on a quiet machine."""
