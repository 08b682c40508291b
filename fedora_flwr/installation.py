"""The five top-level packages: where they are, and whether they are ours."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ("fedora_flwr", "strategies", "clients", "envs", "conf")


def refuse_shadowed_packages() -> None:
    """A user's own `envs` or `conf` would otherwise fail later, with an unrelated error message."""
    for name in PACKAGES[1:]:
        spec = find_spec(name)
        origin = Path(spec.origin).resolve() if spec and spec.origin else None
        if origin and not (origin.parent.parent / "fedora_flwr" / "installation.py").exists():
            raise ImportError(
                f"{origin} hides fedora-flwr's own package {name!r}. Rename it, or run Python "
                "from another directory."
            )


@cache
def compute_code_hash() -> str:
    """Equal on two machines exactly if they run the same source."""
    digest = hashlib.sha256()
    for name in PACKAGES:
        spec = find_spec(name)
        assert spec is not None and spec.origin is not None
        directory = Path(spec.origin).parent
        for path in sorted(directory.rglob("*.py")):
            digest.update(path.relative_to(directory).as_posix().encode())
            digest.update(path.read_text(encoding="utf-8").encode())  # either line ending
    return digest.hexdigest()[:12]
