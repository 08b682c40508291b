"""What a comparison trains: methods x varied values x seeds. It is stored for `--resume`."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote

from pydantic import BaseModel

from clients.storage.files import write_atomically
from envs.common.errors import InputError, add_error_context
from envs.common.fields import validate_model
from envs.readers.documents import read_document
from fedora_flwr.config.layers import Layer, get_method_name, merge_configs, parse_overrides
from fedora_flwr.config.loading import load_config
from fedora_flwr.config.schema import Config

DESIGN_FILE = "comparison.json"
DEFAULT_SEED_COUNT = 3


class Trial(NamedTuple):
    path: Path  # of the run directory, relative to the comparison's
    overrides: Layer
    config: Config


class Design(BaseModel):
    """The field names are the keys of comparison.json."""

    methods: list[str] = []
    seeds: int = DEFAULT_SEED_COUNT
    vary: dict[str, dict[str, Layer]] = {}  # key -> a value as it was typed -> its override
    preset: str | None = None
    config: str | None = None
    overrides: Layer = {}

    @classmethod
    def read_file(cls, directory: Path) -> Self:
        document = read_document(directory / DESIGN_FILE)
        with add_error_context(directory / DESIGN_FILE):
            return validate_model(cls, document)

    def write_file(self, directory: Path) -> None:
        write_atomically(directory / DESIGN_FILE, json.dumps(self.model_dump(), indent=1).encode())

    def merge_arguments(
        self,
        methods: Sequence[str],
        seed_count: int | None,
        vary: Sequence[str],
        preset: str | None,
        config: Path | None,
        overrides: Sequence[str],
    ) -> Design:
        """Methods and varied values are added. An omitted argument keeps its stored value."""
        layer, varied = parse_overrides(overrides), dict(self.vary)
        for key, values in map(parse_vary_option, vary):
            varied[key] = varied.get(key, {}) | values
        if self.methods and varied.keys() != self.vary.keys():
            raise InputError("--vary: a resumed comparison takes more values, but no new key")
        if "method" in layer:
            raise InputError("name the methods as arguments, not with method=")
        if seed_count is not None and seed_count < 1:
            raise InputError(f"--seeds must be at least 1 (got {seed_count})")
        resolved = [parse_overrides({"method": method})["method"] for method in methods]
        absolute = [str(Path(method).resolve()) if "/" in method else method for method in resolved]
        design = Design(
            methods=list(dict.fromkeys([*self.methods, *absolute])),
            seeds=seed_count or self.seeds,
            vary=varied,
            preset=preset or self.preset,
            config=str(config.resolve()) if config else self.config,
            overrides=merge_configs(self.overrides, layer),
        )
        names = [get_method_name(method) for method in design.methods]
        if not names:
            raise InputError("name at least one method")
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"two methods are called {name!r}; rename a file")
        return design

    def list_trials(self) -> list[Trial]:
        """Ordered by seed, so that an interrupted comparison has as many seeds of every method."""
        first_trials = []
        for (variant_path, layer), method in product(self._iterate_variants(), self.methods):
            layer = layer | {"method": method}
            seed = load_config(self.preset, self.config, layer).seed
            first_trials.append((variant_path / get_method_name(method), layer, seed))
        trials = []
        for offset, (method_path, layer, first_seed) in product(range(self.seeds), first_trials):
            overrides = layer | {"seed": (seed := first_seed + offset)}
            config = load_config(self.preset, self.config, overrides)
            trials.append(Trial(method_path / f"seed-{seed}", overrides, config))
        return trials

    def _iterate_variants(self) -> Iterator[tuple[Path, Layer]]:
        for texts in product(*self.vary.values()):
            path, layer = Path(), self.overrides
            for key, text in zip(self.vary, texts, strict=True):
                path /= quote(f"{key}={text}", safe="=,[]+")
                layer = merge_configs(layer, self.vary[key][text])
            yield path, layer


def parse_vary_option(option: str) -> tuple[str, dict[str, Layer]]:
    """KEY=a,b,c. A comma inside brackets belongs to its value."""
    key, _, value_list = option.partition("=")
    texts, depth = [""], 0
    for character in value_list:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            texts.append("")
        else:
            texts[-1] += character
    texts = [text.strip() for text in texts]
    if not (re.fullmatch(r"\w[\w.-]*", key) and all(texts)):
        raise InputError(f"--vary {option!r}: expected KEY=a,b,c")
    if key in ("seed", "method"):
        raise InputError(f"--vary {key}: use --seeds, and name the methods as arguments")
    return key, {text: parse_overrides([f"{key}={text}"]) for text in texts}
