"""The sites of a run as the server sees them, and all that differs between its two kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

from clients.algorithms.registry import get_update_limits
from clients.settings import SiteConfig
from clients.storage.site_state import SiteStore
from envs.common.errors import InputError
from fedora_flwr.config.schema import Config, SiteDifferences
from fedora_flwr.installation import compute_code_hash
from fedora_flwr.reporting.progress import format_site_table
from fedora_flwr.runs.checkpoint import Checkpoint
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runtime.job import Log
from strategies.errors import FederationError
from strategies.protocol import Parameters, Reply, Request
from strategies.strategy import ClientInfo
from strategies.transport.base import Transport
from strategies.transport.deployment import DeploymentTransport
from strategies.validation import UpdateLimits

START_TIMEOUT_S = 60.0  # how long a deployed run waits for all its sites before a quorum will do


class Membership(ABC):
    """A client is one site, or all of them under an aggregator that pools their data."""

    delivery_attempts: int  # of the final policy
    tests_initial_model: bool  # even without `init`

    def __init__(
        self,
        transport: Transport,
        directory: RunDirectory,
        config: Config,
        checkpoint: Checkpoint,
        is_pooled: bool,
        is_personalized: bool,
        log: Log,
    ) -> None:
        self.is_personalized = is_personalized
        self.transport, self.directory, self.log = transport, directory, log
        self.config, self.checkpoint = config, checkpoint
        self.sites: list[SiteConfig] = []
        self.groups: list[list[SiteConfig]] = []
        self.clients: list[ClientInfo] = []
        transport.client_names = []
        transport.join_timeout_s = config.federation.join_timeout_s
        transport.round_timeout_s = (
            config.federation.round_timeout_s or transport.default_round_timeout_s
        )
        sites = config.build_site_configs()
        for group in [sites] if is_pooled else [[site] for site in sites]:
            self._add_client(group)
        self._restore_sites(is_pooled)

    def split_by_site(
        self, replies: Mapping[int, Reply], get_entries: Callable[[Reply], list[Any]]
    ) -> dict[int, Any]:
        """A list field of the clients' replies, by site index."""
        return {
            site.index: entry
            for client, reply in replies.items()
            for site, entry in zip(self.groups[client], get_entries(reply), strict=False)
        }

    @abstractmethod
    def wait_for_start(self) -> None:
        """Wait for more sites than the quorum, before the run's first request."""

    @abstractmethod
    def admit_new_sites(self) -> None:
        """Add the sites that have been enrolled since the run started."""

    @abstractmethod
    def read_site_models(self) -> dict[int, Parameters]:
        """The models that the sites have selected for themselves, if the server may have them."""

    @abstractmethod
    def summarize_delivery(self, tested_sites: Collection[int]) -> dict[str, Any]:
        """Further entries of the summary. Raises if a missing test result is an error."""

    @abstractmethod
    def log_delivery(self, summary: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _restore_sites(self, is_pooled: bool) -> None:
        """Check that the checkpoint is of this kind of run, and add the sites that it lists."""

    @abstractmethod
    def _get_request_fields(self, group: list[SiteConfig]) -> dict[str, Any]: ...

    def _add_client(self, group: list[SiteConfig]) -> None:
        request = Request(
            kind="prepare",
            run_id=self.checkpoint.run_id,
            code=compute_code_hash(),
            is_personalized=self.is_personalized,
            compression=self.config.strategy.compression,
            compression_options=self.config.strategy.compression_options,
            **self._get_request_fields(group),
        )
        metrics = ("return",) if self.config.env.id else ("cost", "composite", "completion_rate")
        limits = UpdateLimits(*get_update_limits(group))
        self.clients.append(ClientInfo(request, group[0].priority, limits, metrics))
        self.sites += group
        self.groups.append(group)
        self.transport.client_names.append(group[0].name)


class SimulatedMembership(Membership):
    """A fixed set of sites, which share the server's file system."""

    delivery_attempts = 1
    tests_initial_model = False

    def wait_for_start(self) -> None:
        """The transport waits for every site in every round."""

    def admit_new_sites(self) -> None:
        """There are none."""

    def read_site_models(self) -> dict[int, Parameters]:
        """From the sites' directories, so that no message holds a personal array."""
        return {
            site.index: best.model
            for site in self.sites
            if (best := SiteStore(self.directory.get_site_directory(site.index)).load_best_model())
        }

    def summarize_delivery(self, tested_sites: Collection[int]) -> dict[str, Any]:
        if len(tested_sites) < len(self.sites):
            raise FederationError("a site failed in the final test, so the metrics would mislead")
        return {}

    def log_delivery(self, summary: Mapping[str, Any]) -> None:
        """Simulated sites store no policy."""

    def _restore_sites(self, is_pooled: bool) -> None:
        if self.checkpoint.deployed_sites:
            raise InputError("resume this run as it was started: with --federation")

    def _get_request_fields(self, group: list[SiteConfig]) -> dict[str, Any]:
        return {
            "sites": [site.model_dump(mode="json") for site in group],
            "directory": str(self.directory.get_site_directory(group[0].index)),
            "modules": str(self.directory.modules),
        }


class DeployedMembership(Membership):
    """Sites with their own files, which may be absent, added or revoked."""

    transport: DeploymentTransport
    delivery_attempts = 2
    tests_initial_model = True  # a site's operator wants to see what the run has gained

    def wait_for_start(self) -> None:
        transport = self.transport
        connected = transport.list_connected_sites()
        names = [transport.client_names[client] for client in transport.enrolled_clients]
        if absent := [name for name in names if name not in connected]:
            timeout_s = min(START_TIMEOUT_S, transport.join_timeout_s)
            self.log(f"Waiting up to {timeout_s:g} s for {', '.join(absent)}")
            transport.wait_for_clients(lambda: len(transport.enrolled_clients), timeout_s)

    def admit_new_sites(self) -> None:
        for name in self.transport.list_connected_sites():
            if name not in self.transport.client_names:
                self.log(f"{name} joins the run")
                self._add_site(name)
                self.checkpoint.deployed_sites.append(name)

    def read_site_models(self) -> dict[int, Parameters]:
        return {}

    def summarize_delivery(self, tested_sites: Collection[int]) -> dict[str, Any]:
        untested = [site for site in self.transport.enrolled_clients if site not in tested_sites]
        return {"undelivered": [self.sites[site].name for site in untested]}

    def log_delivery(self, summary: Mapping[str, Any]) -> None:
        if summary["sites"]:
            self.log(format_site_table(summary))
        if self.is_personalized:
            self.log("\nEach site keeps its own policy. The server has only the global model.")
        for name, result in summary["sites"].items():
            if (promotion := result.get("promotion")) and not promotion["promoted"]:
                self.log(
                    f"\nwarning: {name} keeps its current policy: {promotion['reason']}. "
                    "To replace it anyway, run `fedora-flwr deploy promote` there"
                )
        if undelivered := summary["undelivered"]:
            self.log(
                f"\nwarning: the policy did not reach {', '.join(undelivered)}. "
                "To deliver it later, run the command again with --out and --resume"
            )

    def _restore_sites(self, is_pooled: bool) -> None:
        if is_pooled:
            raise InputError("centralized training pools the sites' data, so it is simulation only")
        if any(site.fault for site in self.sites):
            raise InputError("per_site: a fault is simulated, so it is simulation only")
        if self.checkpoint.model and not self.checkpoint.deployed_sites:
            raise InputError("resume this run as it was started: without --federation")
        for name in self.checkpoint.deployed_sites[self.config.sites :]:
            self._add_site(name)
        self.checkpoint.deployed_sites = list(self.transport.client_names)

    def _get_request_fields(self, group: list[SiteConfig]) -> dict[str, Any]:
        """A deployed site has its own files, so it is not told of the server's."""
        excluded = {"channel", "workload"}
        return {"sites": [site.model_dump(mode="json", exclude=excluded) for site in group]}

    def _add_site(self, name: str) -> None:
        """The other sites keep their settings, and so their held-out episodes."""
        entries = [SiteDifferences()] * len(self.sites) + [SiteDifferences(name=name)]
        extended = self.config.model_copy(update={"per_site": entries, "sites": len(entries)})
        self._add_client(extended.build_site_configs()[-1:])


def get_membership_class(transport: Transport) -> type[Membership]:
    return DeployedMembership if isinstance(transport, DeploymentTransport) else SimulatedMembership
