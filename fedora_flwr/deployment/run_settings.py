"""Matches the `per_site` entries of a configuration with a federation's sites."""

from envs.common.errors import InputError
from fedora_flwr.config.loading import dump_config, parse_overrides
from fedora_flwr.config.schema import Config, SiteDifferences
from fedora_flwr.deployment.bundles import EnrolledSite
from fedora_flwr.runs.preparation import RunArguments, find_resumed_directory, resolve_run


def resolve_deployed_run(sites: list[EnrolledSite], arguments: RunArguments) -> Config:
    """The run's settings, with an entry of `per_site` for each site, under that site's name."""
    if directory := find_resumed_directory(arguments.output_directory, arguments.resume):
        config = directory.read_config()
    else:
        if not sites:
            raise InputError("this federation has no sites; add one with `deploy add`")
        config = resolve_run(arguments, default_sites=len(sites))
        if config.sites != len(sites):
            raise InputError(f"sites={config.sites}, but the federation has {len(sites)}")
        if config.strategy.rule == "centralized":
            raise InputError("centralized training pools the sites' data, so it is simulation only")
        entries = [
            (
                find_site_entry(config, site.name, index)
                or SiteDifferences(priority=site.priority, training=site.training)
            ).model_copy(update={"name": site.name})
            for index, site in enumerate(sites)
        ]
        config = config.model_copy(update={"per_site": entries})
    site_settings = {key: dump_config(config)[key] for key in ("sites", "per_site")}
    overrides = parse_overrides(arguments.overrides) | site_settings
    return resolve_run(arguments._replace(overrides=overrides))


def find_site_entry(config: Config, name: str, index: int) -> SiteDifferences | None:
    """A site's entry of `per_site`: by `name`, or by `index` if the entries have no names."""
    entries = config.per_site
    if entries and not any(entry.name for entry in entries):
        return entries[index % len(entries)]
    # A list that repeats gives names such as hall-2.
    expanded = config.model_copy(update={"sites": max(config.sites, len(entries))})
    names = [site.name for site in expanded.build_site_configs()] if entries else []
    return entries[names.index(name) % len(entries)] if name in names else None
