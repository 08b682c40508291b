"""A deployed site. The server sends the learning settings; the bundle has hardware and files."""

import glob
import hashlib
import json
import shutil
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.app import RecordDict

from clients.problems.base import make_problem
from clients.settings import LearningSettings, SiteConfig
from clients.storage.files import PARTIAL_SUFFIX, write_atomically
from clients.storage.site_state import SiteStore
from envs.common.errors import InputError, add_error_context
from envs.common.fields import validate_model
from envs.offloading.workloads.history import snapshot_history
from envs.readers.finding import find_files
from fedora_flwr.client_app import answer_request, redact_error
from fedora_flwr.config.loading import load_config
from fedora_flwr.config.plugins import forget_modules, use_modules
from fedora_flwr.config.schema import Config, merge_configs
from fedora_flwr.deployment.bundles import SiteBundle
from fedora_flwr.deployment.policy_store import PolicyStore
from fedora_flwr.deployment.privacy_floor import PrivacyLedger
from fedora_flwr.deployment.promotion import submit_candidate
from fedora_flwr.deployment.replay_cache import CachingSiteStore
from fedora_flwr.reporting.metrics import build_table_rows, format_table
from fedora_flwr.runs.policy_file import POLICY_NAME, StoredPolicy, write_policy
from fedora_flwr.runtime.job import log_to_stdout as log
from strategies.protocol import Parameters, Promotion, Reply, ReplyArrays, Request, RequestArrays
from strategies.transport.serialization import pack_failure

if TYPE_CHECKING:
    from clients.site import Site

LOCAL_SECTIONS = ("site", "channel", "workload")
# These keys of `site` define a good schedule. They follow the run unless site.yaml sets them.
OBJECTIVE_KEYS = ("timing", "delay_weight", "energy_weight", "price_weight", "min_share")
MAX_STORED_RUNS = 2  # so that a run started by mistake does not cost an interrupted one its replay
REPORT_FORMAT = 2  # version 1 has no `promotion`


_load_defaults = cache(load_config)


class SiteService:
    """What the resident process keeps between requests. A crash costs at most one round."""

    def __init__(self, bundle: Path) -> None:
        self.bundle = bundle
        self.site: Site | None = None
        self.keys = RecordDict()  # of the secure sum under way

    def answer_request(self, content: RecordDict) -> RecordDict:
        try:
            return answer_request(content, self.keys, self._handle_request)
        except Exception as error:
            return pack_failure(redact_error(error))

    def _handle_request(self, request: Request, arrays: RequestArrays) -> tuple[ReplyArrays, Reply]:
        """The files and modules are read again for a new or resumed run, and after an error."""
        cached_site = None if request.kind == "prepare" else self.site
        self.site = None
        result, reply, site = SiteRuntime(self.bundle).handle_request(request, arrays, cached_site)
        if request.kind != "finish":
            self.site = site
        return result, reply


class SiteRuntime:
    """The bundle as it is at one request."""

    def __init__(self, bundle: Path) -> None:
        self.bundle = SiteBundle(bundle)
        self.site_file = self.bundle.read()
        self.state_directory = self.bundle.resolve_path(self.site_file.state)
        self.defaults = _load_defaults()

    def check_settings(self) -> None:
        """Read the site's settings and files as a run would."""
        config = self.resolve_settings(
            self.defaults.build_site_configs()[0].model_dump(mode="json")
        )
        with add_error_context(self.bundle.file):
            for note in make_problem([config]).notes:
                log(note)

    def resolve_settings(self, server_settings: dict[str, Any]) -> SiteConfig:
        """What the server sent, with every path and all the hardware replaced by the site's."""
        local = self.site_file.model_dump(include={*LOCAL_SECTIONS, "device", "env"})
        base = server_settings | self.defaults.model_dump(mode="json", include={*LOCAL_SECTIONS})
        base["site"] |= {
            k: value for k, value in server_settings["site"].items() if k in OBJECTIVE_KEYS
        }
        with add_error_context(self.bundle.file):
            values = validate_model(SiteConfig, merge_configs(base, local)).model_dump(mode="json")
        for section in _get_file_sections(values):
            section["files"] = [self._resolve_pattern(pattern) for pattern in section["files"]]
        if history := values["workload"]["history"]:
            values["workload"]["history"] = str(self.bundle.resolve_path(history))
        return validate_model(SiteConfig, values)

    def handle_request(
        self, request: Request, arrays: RequestArrays, site: Site | None
    ) -> tuple[ReplyArrays, Reply, Site]:
        """`site` is that of the previous request. It is reused if its settings still hold."""
        from clients.numpy_client import call_client  # torch is slow to import
        from clients.site import Site

        ledger = PrivacyLedger(self.state_directory, request.run_id, self.site_file.privacy)
        ledger.check_run(request.privacy)
        local_config = self.resolve_settings(request.sites[0])
        directory = self._prepare_run_directory(request.run_id)
        config = _freeze_history(local_config, directory)
        modules = self.bundle.resolve_path(self.site_file.modules)
        if site is None or (site.config, site.store.directory) != (config, directory):
            site = None
            forget_modules(modules)
        with use_modules(modules):
            if site is None:
                site = Site([config], directory)
                site.store = CachingSiteStore(directory)
            if request.kind == "round" and site.needs_state(request):
                request = _recover_state(request, site.store)
            result, reply = call_client(site, request, arrays)
            if request.kind == "finish":
                reply.settings = compute_fingerprint(config)
                model, _ = site.select_final_model(arrays.model)
                reply.promotion = self._submit_policy(site, local_config, request, model)
                self._write_report(request, reply, reply.promotion)
                _remove_run_files(site.store)
        if result.model.shared:
            ledger.record_release(request.privacy)
        if request.train:
            log(f"round {request.round}: trained on {reply.transitions} transitions")
        reply.notes = []  # they name the site's files
        return result, reply, site

    def _resolve_pattern(self, pattern: str) -> str:
        """The bundle's own path may hold characters that a glob would read as a pattern."""
        path = self.bundle.resolve_path(pattern)
        escaped = glob.escape(str(self.bundle.path)) / Path(pattern).expanduser()
        return str(path if path.exists() else escaped)

    def _prepare_run_directory(self, run_id: str) -> Path:
        """Create the directory of this run's state, and remove what older runs have left."""
        directory = self.state_directory / "replay" / run_id
        directory.mkdir(parents=True, exist_ok=True)
        others = set(directory.parent.iterdir()) - {directory}
        with_state = [other for other in others if any(other.glob("*-*.safetensors"))]
        with_state.sort(key=lambda path: path.stat().st_mtime, reverse=True)
        for stale in others - set(with_state[: MAX_STORED_RUNS - 1]):
            shutil.rmtree(stale, ignore_errors=True)
        for partial_file in self.state_directory.glob(f".*{PARTIAL_SUFFIX}"):
            partial_file.unlink()
        return directory

    def _submit_policy(
        self, site: Site, local_config: SiteConfig, request: Request, model: Parameters
    ) -> Promotion:
        """As the policy of a federation of one, so that `plan` takes this site's settings."""
        values = self.defaults.model_dump() | request.method
        values |= local_config.model_dump(include=set(LearningSettings.model_fields))
        values |= {"sites": 1, "per_site": [{"name": site.config.name}]}
        config = validate_model(Config, values)
        candidate_file = site.store.directory / POLICY_NAME
        write_policy(candidate_file, StoredPolicy(config, site.problem.spec, model))
        # The default episode count and seed, so that a small run cannot make the comparison noisy.
        episodes = {"evaluation": self.defaults.evaluation, "workload": site.config.workload}
        settings = config.model_copy(update=episodes)
        return submit_candidate(PolicyStore(self.state_directory), candidate_file, settings)

    def _write_report(self, request: Request, reply: Reply, promotion: Promotion) -> None:
        results = {"new": reply.scores[0], **reply.baselines[0]}
        report = {
            "format": REPORT_FORMAT,
            "run": request.run_id,
            "policies": results,
            "promotion": promotion.model_dump(),
        }
        write_atomically(
            self.state_directory / "report.json", json.dumps(report, indent=1).encode()
        )
        log(f"On {results['new']['episodes']:.0f} unseen episodes of this site:")
        log(format_table(build_table_rows(results)))
        if "current" in promotion.validation:
            log("On its validation episodes:")
            log(format_table(build_table_rows(promotion.validation)))
        if promotion.promoted:
            log(f"Promoted, since {promotion.reason}: {self.state_directory / POLICY_NAME}")
        else:
            log(f"Not promoted: {promotion.reason}. To force it: fedora-flwr deploy promote BUNDLE")


def _remove_run_files(store: SiteStore) -> None:
    """The site's own best model stays, since the server repeats `finish` if the reply is lost."""
    if not store.best_file.exists():
        shutil.rmtree(store.directory)
        return
    for path in set(store.directory.iterdir()) - {store.best_file}:
        path.unlink()


def _get_file_sections(settings: dict[str, Any]) -> list[dict[str, Any]]:
    """The parts of a site's settings that have `files`: its workload, trace and mobility."""
    channel = settings["channel"]
    return list(filter(None, [settings["workload"], channel["trace"], channel.get("mobility")]))


def compute_fingerprint(config: SiteConfig) -> str:
    """Equal in two runs if the site was tested on the same episodes, wherever its files are."""
    values = config.model_dump(mode="json", include={*LOCAL_SECTIONS, "env", "index", "sites"})
    for section in _get_file_sections(values):
        section["files"] = [_hash_file(file) for file in find_files(section["files"])]
    if config.workload.history:
        values["workload"]["history"] = _hash_file(Path(config.workload.history))
    values["episodes"] = [config.evaluation.episodes, config.evaluation.seed]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def _freeze_history(config: SiteConfig, directory: Path) -> SiteConfig:
    """A run reads one snapshot of `workload.history`, since `serve` keeps writing the file."""
    if not config.workload.history:
        return config
    snapshot = directory / "history.sqlite"
    snapshot_history(Path(config.workload.history), snapshot)
    workload = config.workload.model_copy(update={"history": str(snapshot)})
    return config.model_copy(update={"workload": workload})


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _recover_state(request: Request, store: SiteStore) -> Request:
    """A site whose state is lost or damaged starts a new replay: nothing would bring it back."""
    previous_round = store.find_previous_round(request.round)
    try:
        store.load_round(previous_round)
        store.load_best_model()
    except InputError as error:
        log(f"warning: {error}")
        store.remove_files()
        store.best_file.unlink(missing_ok=True)
        previous_round = 0
    if previous_round < request.trained_round:
        log(f"warning: the state of round {request.trained_round} is lost; continuing without it")
    return request.model_copy(update={"trained_round": previous_round})
