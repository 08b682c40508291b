"""The online scheduler of a running site. docs/live.md describes its behaviour."""

from fedora_flwr.inference.online.scheduler import Scheduler

__all__ = ["Scheduler"]
