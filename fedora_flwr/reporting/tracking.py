"""W&B logging, from the server only. A failure here never stops a run."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from fedora_flwr.config.layers import flatten_mapping
from fedora_flwr.config.schema import Config
from fedora_flwr.reporting.metrics import (
    compute_ratio,
    find_best_tuned_baseline,
    list_table_metrics,
)
from fedora_flwr.reporting.progress import BaselineMetrics, HistoryEntry, aggregate_round_baselines
from fedora_flwr.runs.directory import RunDirectory

type Mode = Literal["online", "offline"]

INIT_TIMEOUT_S = 20
FINISH_TIMEOUT_S = 60  # W&B's default is no timeout; `wandb sync` can upload the rest later
MAX_TAG_LENGTH = 64  # W&B's limit
MODES_TO_TRY: dict[str, list[Mode]] = {
    "online": ["online", "offline"],
    "offline": ["offline"],
    "disabled": [],
}


def flatten_metrics(values: Mapping[str, Any]) -> dict[str, float]:
    """Every number in nested mappings, under its slash-separated path."""
    leaves = flatten_mapping(values, separator="/")
    return {path: value for path, value in leaves.items() if isinstance(value, int | float)}


class Tracker:
    def __init__(self, directory: RunDirectory, config: Config, log: Callable[[str], None]) -> None:
        self.directory, self.config, self.log = directory, config, log
        self.name = f"{config.label}-seed-{config.seed}"
        self.run: Any = None
        self.total_bytes = 0
        self.is_deployed = False

    def __enter__(self) -> Self:
        for mode in MODES_TO_TRY[self.config.wandb.mode]:
            if self.run is None:
                with self._warn_on_error(f"start {mode}"):
                    self._start_run(mode)
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if self.run is not None:
            with self._warn_on_error("finish"):
                # A symlink to W&B's log in the user's cache, which would dangle in a copy.
                (Path(self.run.settings.log_dir) / "debug-core.log").unlink(missing_ok=True)
                self.run.finish(exit_code=1 if error_type else 0)

    def log_round(self, entry: HistoryEntry, site_baselines: Mapping[str, BaselineMetrics]) -> None:
        """`site_baselines` has each site's baselines on its validation episodes, by site name."""
        if self.run is None:
            return
        with self._warn_on_error("log a round"):
            self.total_bytes += entry["bytes_down"] + entry["bytes_up"]
            baselines = aggregate_round_baselines(entry, site_baselines)
            names = list_table_metrics(baselines.values())
            curves = {key: {name: each[name] for name in names} for key, each in baselines.items()}
            values = {**entry, "bytes": self.total_bytes, "baselines": curves}
            if best := find_best_tuned_baseline(baselines):
                values["composite_ratio"] = compute_ratio(entry, baselines[best])
            self.run.log(flatten_metrics(values))

    def log_result(self, summary: Mapping[str, Any]) -> None:
        if self.run is None:
            return
        with self._warn_on_error("log the result"):
            self._log_summary(summary)
            self._log_results_table(summary)
            self._log_policy(summary)
        if self.config.env.id is None:
            with self._warn_on_error("log the Gantt chart"):
                self._log_gantt_chart()

    def _start_run(self, mode: Mode) -> None:
        import wandb  # slow to import

        config, checkpoint = self.config, self.directory.read_checkpoint()
        self.is_deployed = bool(checkpoint and checkpoint.deployed_sites)
        # A resumed run keeps its id. In a sweep, the id that the agent assigns takes precedence.
        run_id = checkpoint.run_id[:12] if checkpoint else None
        if run_id and mode != config.wandb.mode:
            run_id += "-offline"  # the failed online attempt still holds the id
        self.run = wandb.init(
            mode=mode,
            dir=self.directory.path,
            project=config.wandb.project,
            entity=config.wandb.entity,
            group=config.wandb.group,
            job_type=config.method_name,
            name=self.name,
            id=run_id,
            resume="allow" if mode == "online" else None,
            config=config.model_dump(mode="json"),
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=INIT_TIMEOUT_S,
                finish_timeout=FINISH_TIMEOUT_S,
                finish_timeout_raises=True,
            ),
        )
        self.run.define_metric("*", step_metric="round")
        tags = [
            config.label,
            f"algorithm:{config.agent.kind}",
            f"aggregator:{config.strategy.rule}",
            config.env.id or "offloading",
            "deployment" if self.is_deployed else "simulation",
        ]
        # Passing `tags` to `init` would replace those of WANDB_TAGS.
        self.run.tags = tuple(dict.fromkeys([*self.run.tags, *(t[:MAX_TAG_LENGTH] for t in tags)]))

    def _log_summary(self, summary: Mapping[str, Any]) -> None:
        values = {key: summary[key] for key in ("best_round", "test", "opponents")}
        values["privacy"] = summary.get("privacy", {})
        values["sites"] = {name: {"test": site["test"]} for name, site in summary["sites"].items()}
        if best := find_best_tuned_baseline(baselines := summary["opponents"]):
            values["test/composite_ratio"] = compute_ratio(summary["test"], baselines[best])
        self.run.summary.update(flatten_metrics(values))

    def _log_results_table(self, summary: Mapping[str, Any]) -> None:
        import wandb

        names = list_table_metrics([summary["test"]])
        results = [(summary["method"], summary["test"]), *summary["opponents"].items()]
        rows = [[policy, *(metrics[name] for name in names)] for policy, metrics in results]
        table = wandb.Table(["policy", *names], rows)
        # For an unbound table, `log` would stage an artifact outside the run directory.
        table.bind_to_run(self.run, "results", self.run.step)
        self.run.log({"results": table})

    def _log_policy(self, summary: Mapping[str, Any]) -> None:
        import wandb

        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", f"{self.name[-100:]}-{self.run.id}")
        artifact = wandb.Artifact(name, type="model", metadata=summary["test"])
        policy_file = self.directory.policy_file
        entry = artifact.add_file(str(policy_file), skip_cache=True, policy="immutable")
        if self.run.offline:
            # `wandb sync` opens `local_path` as recorded, so only a relative one survives a move.
            entry.local_path = policy_file.name
            # It finds run files beside the .wandb file, whatever its working directory is.
            copy = shutil.copy(policy_file, self.run.dir)
            self.run.save(copy, base_path=self.run.dir, policy="now", glob=False)
        self.run.log_artifact(artifact)

    def _log_gantt_chart(self) -> None:
        import wandb

        from fedora_flwr.reporting.episode_chart import render_policy_episode  # slow to import

        if (image := render_policy_episode(self.directory, self.is_deployed)) is not None:
            self.run.log({"gantt": wandb.Image(image, caption="A test episode of site 0")})

    @contextmanager
    def _warn_on_error(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.log(f"warning: W&B could not {action}: {error}")
