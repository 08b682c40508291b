"""Which settings differ between runs, and whether that matters to a comparison."""

from collections.abc import Sequence

from fedora_flwr.config.layers import Layer, flatten_mapping
from fedora_flwr.config.loading import MUTABLE_ON_RESUME
from fedora_flwr.config.schema import Config

PATH_SETTINGS = (
    "workload.files",
    "workload.history",
    "channel.trace.files",
    "channel.mobility.files",
)


def find_differing_keys(settings: Sequence[Layer]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def get_episode_settings(config: Config) -> Layer:
    """The settings that determine the held-out episodes, and the baselines' metrics on them."""
    evaluation = config.evaluation.model_dump(exclude={"every"})
    settings = flatten_mapping({"sites": config.sites, "evaluation": evaluation})
    for site in config.build_site_configs():
        sections = site.model_dump(mode="json", include={"env", "site", "channel", "workload"})
        for key, value in flatten_mapping(sections).items():
            settings[f"{key} at site {site.index}"] = value
    return settings


def get_method_settings(config: Config) -> Layer:
    """The settings that all seeds of one method share."""
    excluded = {"seed", "method", *MUTABLE_ON_RESUME}
    return flatten_mapping(config.model_dump(mode="json", exclude=excluded))
