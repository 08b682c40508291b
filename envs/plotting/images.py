"""Renders a figure to a file or an array, without pyplot's global state."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from envs.common.errors import InputError

SUFFIXES = (".png", ".svg", ".pdf")


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write the file atomically, in the format that the suffix of `path` names."""
    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: an image file's name must end in {', '.join(SUFFIXES)}")
    buffer = io.BytesIO()
    with _ignore_missing_glyphs():
        figure.savefig(buffer, format=path.suffix.lower()[1:])
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary_path.write_bytes(buffer.getvalue())
        temporary_path.replace(path)
    except OSError as error:
        if temporary_path.exists():
            temporary_path.unlink()
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def render_figure(figure: Figure) -> np.ndarray:
    """An RGB array of shape [height, width, 3] and type uint8."""
    canvas = FigureCanvasAgg(figure)
    with _ignore_missing_glyphs():
        canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3].copy()


@contextmanager
def _ignore_missing_glyphs() -> Iterator[None]:
    """A missing glyph is drawn as a box, so Matplotlib's warning is redundant."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield
