"""Resolves `strategy.rule` and `strategy.compression`: built in, the user's own, or Flower's."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from clients.compression import Int8Compressor, build_compressor
from clients.imports import import_object
from envs.common.errors import InputError
from fedora_flwr.config.schema import Config
from strategies.aggregators.base import Aggregator, Update
from strategies.aggregators.fedavg import Centralized, FedAvg
from strategies.aggregators.fednova import FedNova
from strategies.aggregators.function import FunctionAggregator
from strategies.aggregators.local import Local
from strategies.aggregators.scaffold import Scaffold
from strategies.protocol import Arrays, Compressor

AGGREGATORS: dict[str, Callable[[], Aggregator]] = {
    "average": FedAvg,
    "fednova": FedNova,
    "scaffold": Scaffold,
    "local": Local,
    "centralized": Centralized,
}
ROBUST_RULES = ("median", "trimmed-mean", "krum", "multi-krum")
FEDADAM_OPTIONS = {"eta": 0.01}  # Flower's 0.1 is as large as the weights of these networks


def build_compressors(config: Config) -> tuple[Compressor | None, Compressor | None]:
    """For the upload and the download. A whole model can be quantised, but not sparsified."""
    strategy = config.strategy
    if strategy.compression is None:
        if strategy.compression_options:
            raise InputError("strategy.compression_options: strategy.compression is not set")
        return None, None
    upload = build_compressor(strategy.compression, strategy.compression_options)
    return upload, Int8Compressor() if strategy.compress_download else None


def build_aggregator(config: Config) -> Aggregator:
    name, options = config.strategy.rule, config.strategy.options
    if name == "centralized" and any(entry.fault for entry in config.per_site):
        raise InputError("per_site: a centralized learner has no site that could have a fault")
    if name in ROBUST_RULES:
        return _build_robust_aggregator(config)
    if name == "fedadam":
        name, options = "flwr.serverapp.strategy:FedAdam", FEDADAM_OPTIONS | options
    if name in AGGREGATORS:
        if options:
            raise InputError(f"strategy.options: the rule {name!r} takes none")
        return AGGREGATORS[name]()
    if ":" not in name:
        names = ", ".join([*AGGREGATORS, *ROBUST_RULES, "fedadam"])
        raise InputError(f"strategy.rule: {name!r} is not {names} or module:name")

    from flwr.serverapp.strategy import Strategy  # slow to import

    from strategies.aggregators.flower import FlowerAggregator

    target = import_object(name, "strategy.rule")
    try:
        if isinstance(target, type) and issubclass(target, Strategy):
            return FlowerAggregator(partial(target, **options), config.seed)
        if isinstance(target, Strategy) and not options:
            return FlowerAggregator(partial(copy.deepcopy, target), config.seed)
        if isinstance(target, type) or not callable(target):
            raise TypeError(
                "expected a function (model, updates, state), a Message-API strategy's class, "
                "or such a strategy and no options"
            )
        inspect.signature(target).bind("model", "updates", "state", **options)
    except (TypeError, ValueError) as error:
        raise InputError(f"strategy.rule: cannot use {name} with {options}: {error}") from None
    return FunctionAggregator(partial(_call_and_validate, name, partial(target, **options)))


def _build_robust_aggregator(config: Config) -> Aggregator:
    from strategies.aggregators.robust import RobustAggregator  # Flower is slow to import
    from strategies.strategy import round_up_count

    strategy = config.strategy
    options = dict(strategy.options)
    faulty_count = options.pop("faulty_sites", 1)
    if options or type(faulty_count) is not int or faulty_count < 1:
        raise InputError(
            f"strategy.options: the rule {strategy.rule!r} takes only faulty_sites, "
            f"an integer of at least 1 (got {strategy.options})"
        )
    # The honest sites must be a majority, and Krum's guarantee needs two more.
    required_count = 2 * faulty_count + (3 if strategy.rule.endswith("krum") else 1)
    if (site_count := round_up_count(strategy.participation * config.sites)) < required_count:
        raise InputError(
            f"strategy.rule: {strategy.rule} needs {required_count} sites in a round to tolerate "
            f"{faulty_count} faulty one(s), but {site_count} train"
        )
    return RobustAggregator(strategy.rule, faulty_count)


def _call_and_validate(
    name: str, function: Callable[..., Any], model: Arrays, updates: Sequence[Update], state: Arrays
) -> tuple[Arrays, Arrays]:
    result = function(model, updates, state)
    is_pair = isinstance(result, tuple) and len(result) == 2
    if not (is_pair and all(isinstance(part, Mapping) for part in result)):
        raise InputError(f"strategy.rule: {name} must return (model, state), two dictionaries")
    state = {key: np.asarray(value) for key, value in result[1].items()}
    for key, array in state.items():
        if not isinstance(key, str) or array.dtype.kind not in "biuf":
            raise InputError(
                f"strategy.rule: {name} keeps {key!r} in its state, which can hold only numbers "
                "and arrays of numbers, named by strings"
            )
    return dict(result[0]), state
