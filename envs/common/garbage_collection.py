"""Disables Python's cyclic garbage collector while allocating many small objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """A large graph triggers full collections that free nothing but traverse all of torch."""
    if not gc.isenabled():  # the caller that disabled it enables it again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
