"""The server's side of one run: preparation, rounds with checkpoints, then the final test."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from flwr.app import ConfigRecord
from pydantic import TypeAdapter, ValidationError

from clients.policies.base import NetworkSpec
from envs.common.errors import InputError
from fedora_flwr.config.aggregators import build_aggregator, build_compressors
from fedora_flwr.config.personalization import build_personalization, check_personal_patterns
from fedora_flwr.config.privacy import build_privacy
from fedora_flwr.installation import compute_code_hash
from fedora_flwr.reporting.metrics import aggregate_metrics
from fedora_flwr.reporting.progress import (
    aggregate_baselines,
    describe_privacy,
    format_result_table,
    format_round_line,
)
from fedora_flwr.reporting.tracking import Tracker
from fedora_flwr.runs.checkpoint import Checkpoint
from fedora_flwr.runs.directory import RunDirectory
from fedora_flwr.runs.policy_file import StoredPolicy, write_policy
from fedora_flwr.runtime.job import Log
from fedora_flwr.server.initialization import build_initial_model, pretrain_encoder
from fedora_flwr.server.membership import get_membership_class
from fedora_flwr.server.model_selection import is_no_worse
from strategies.aggregators.base import AggregatorState
from strategies.errors import BadSiteInput
from strategies.privacy.gaussian import compute_epsilon
from strategies.privacy.strategy import PrivateStrategy
from strategies.protocol import Failure, Metrics, Parameters, Reply, RequestArrays
from strategies.strategy import RequestFields, SiteStrategy
from strategies.transport import serialization
from strategies.transport.base import Transport

SHAPE_MISMATCH = Failure(
    reason="the sites need networks of different shapes: a flat agent needs sites of one size, "
    "and a Gymnasium environment the same spaces everywhere",
    is_bad_input=True,
)


class Trainer:
    """`start_time` is when the user's command started, on the clock of `time.time`."""

    def __init__(
        self, transport: Transport, directory: RunDirectory, log: Log, start_time: float
    ) -> None:
        self.transport, self.directory, self.log = transport, directory, log
        self.config = config = directory.read_config()
        self.aggregator = aggregator = build_aggregator(config)
        self.checkpoint = checkpoint = directory.read_checkpoint() or Checkpoint()
        if checkpoint.round and not (aggregator.is_resumable or checkpoint.is_final):
            raise InputError(f"cannot resume: the state of {config.strategy.rule} cannot be saved")
        previous_elapsed_s = checkpoint.history[-1]["elapsed_s"] if checkpoint.history else 0
        self.start_time = start_time - previous_elapsed_s
        self.personalization = personalization = build_personalization(config, aggregator)
        upload_compressor, download_compressor = build_compressors(config)
        self.membership = get_membership_class(transport)(
            transport,
            directory,
            config,
            checkpoint,
            aggregator.is_pooled,
            personalization.is_enabled,
            log,
        )
        self.privacy = privacy = build_privacy(config, aggregator)
        build_strategy: Callable[..., SiteStrategy] = SiteStrategy
        if privacy.is_enabled:
            build_strategy = partial(
                PrivateStrategy, privacy=privacy, clients_with_baselines=set(checkpoint.baselines)
            )
        self.strategy = build_strategy(
            aggregator=aggregator,
            state=checkpoint.get_aggregator_state(),
            clients=self.membership.clients,
            transport=transport,
            seed=config.seed,
            mu=config.strategy.mu,
            weighting=config.strategy.weighting,
            participation=config.strategy.participation,
            quorum=config.federation.quorum,
            log=log,
            personalization=personalization,
            upload_compressor=upload_compressor,
            download_compressor=download_compressor,
            trained_rounds=dict(checkpoint.trained_rounds),
            tested_clients=checkpoint.test_results.keys(),
        )

    def run(self) -> None:
        try:
            self._prepare_run()
            with Tracker(self.directory, self.config, self.log) as tracker:
                self._train_rounds(tracker)
                summary = self._finish_run()
                tracker.log_result(summary)
                self.directory.write_summary(summary)
        except BadSiteInput as error:
            raise InputError(str(error)) from None
        self.log(format_result_table(summary))
        if text := describe_privacy(summary):
            self.log(f"\n{text}")
        self.membership.log_delivery(summary)
        self.log(f"\nReport: {self.directory.report_file}")

    def _prepare_run(self) -> None:
        """The sites score the baselines while the server pre-trains the GAT."""
        checkpoint, strategy = self.checkpoint, self.strategy
        self.membership.wait_for_start()
        clients = strategy.wait_for_quorum()
        no_arrays = dict.fromkeys(clients, RequestArrays())
        requests = strategy.build_requests(clients, {"kind": "prepare"}, no_arrays)
        collect_replies = self.transport.start_requests(requests)
        if not checkpoint.model:
            checkpoint.pretraining = pretrain_encoder(self.config)[1]
        strategy.receive_replies(collect_replies())
        self.network_spec = self._select_network_spec()
        replies = strategy.exchange.replies.values()
        for note in dict.fromkeys(note for reply in replies for note in reply.notes):
            self.log(note)
        self._record_baselines()
        has_best = checkpoint.best or checkpoint.best_client_models
        if not checkpoint.model:
            model = build_initial_model(self.config, self.network_spec)
            check_personal_patterns(self.personalization, model)
            checkpoint.initial = model.shared | model.buffers
            strategy.state = AggregatorState(model)
            self._write_checkpoint()
        elif has_best and not (
            checkpoint.best_scores or checkpoint.is_final or self.privacy.is_enabled
        ):
            self._score_best_model()

    def _select_network_spec(self) -> NetworkSpec:
        """The one that most clients need. A client that needs another is dropped."""
        strategy, adapter, specs = self.strategy, TypeAdapter(NetworkSpec), {}
        for client, reply in list(strategy.exchange.replies.items()):
            try:
                specs[client] = adapter.validate_python(reply.network_spec)
            except ValidationError:
                strategy.drop_client(client, Failure(reason="it describes no valid network"))
        ranking = [spec for spec, _ in Counter(specs.values()).most_common(1)]
        for client, spec in specs.items():
            if spec != ranking[0]:
                strategy.drop_client(client, SHAPE_MISMATCH)
        strategy.require_quorum(len(strategy.exchange.replies), "the start of the run")
        return ranking[0]

    def _score_best_model(self) -> None:
        """A version 1 checkpoint does not have its best model's scores by site."""
        clients = self.strategy.wait_for_quorum()
        fields = {"kind": "round", "round": self.checkpoint.best_round + 1, "validate_model": True}
        self._send_policy(clients, fields, Parameters())
        self.strategy.require_quorum(len(self.strategy.exchange.replies), "the evaluation")
        self.checkpoint.best_scores = self._split_by_site(lambda reply: reply.scores)

    def _train_rounds(self, tracker: Tracker) -> None:
        """A round's history entry is complete, and is tracked, once the next round validates it."""
        history, round_count = self.checkpoint.history, self.config.rounds
        for entry in history[:-1]:
            tracker.log_round(entry, self._get_baselines())
        rounds, loop_start_time = range(self.checkpoint.round + 1, round_count + 1), time.time()
        for done_count, server_round in enumerate(rounds, start=1):
            self._train_round(server_round)
            if server_round > 1:
                tracker.log_round(history[-2], self._get_baselines())
            remaining_s = (time.time() - loop_start_time) / done_count * (len(rounds) - done_count)
            self.log(format_round_line(history, round_count, remaining_s, self._get_baselines()))
        if not self.checkpoint.is_final:
            self._validate_final_model()
        tracker.log_round(history[-1], self._get_baselines())

    def _train_round(self, server_round: int) -> None:
        self.membership.admit_new_sites()
        checkpoint, strategy, state = self.checkpoint, self.strategy, self.strategy.state
        is_trained = checkpoint.round > 0 or bool(self.config.init)
        is_due = checkpoint.round % self.config.evaluation.every == 0
        validate = is_trained and (is_due or server_round == self.personalization.first_local_round)
        if self.privacy.noise_multiplier and not self.personalization.is_enabled:
            validate = False  # the scores would be withheld, and no site needs its own
        requests = strategy.configure_train(
            server_round,
            serialization.to_array_record(state.model.shared),
            ConfigRecord({"validate": validate}),
            self.transport.grid,
        )
        self._record_releases(server_round)
        strategy.aggregate_train(server_round, strategy.send_requests(requests))
        self._record_baselines()
        if validate:
            self._record_validation(state)
        exchange, names = strategy.exchange, self.transport.client_names
        training = {
            names[client]: reply.training
            for client, reply in exchange.replies.items()
            if reply.training
        }
        failures = sorted(exchange.failures.items())
        is_counted = not self.aggregator.is_local  # sites that train alone need no messages
        checkpoint.history.append(
            {
                "round": server_round,
                "elapsed_s": self._get_elapsed_s(),
                "bytes_down": exchange.bytes_down if is_counted else 0,
                "bytes_up": exchange.bytes_up if is_counted else 0,
                "train": aggregate_metrics(list(training.values())) if training else {},
                "sites": {name: {"train": metrics} for name, metrics in training.items()},
                "left_out": {names[client]: failure.reason for client, failure in failures},
                **self._summarize_privacy(),
            }
        )
        checkpoint.round = server_round
        self._write_checkpoint()

    def _validate_final_model(self) -> None:
        self.membership.admit_new_sites()
        strategy, server_round = self.strategy, self.config.rounds
        model = serialization.to_array_record(strategy.state.model.shared)
        grid = self.transport.grid
        requests = strategy.configure_evaluate(server_round, model, ConfigRecord(), grid)
        strategy.aggregate_evaluate(server_round, strategy.send_requests(requests))
        self._record_validation(strategy.state)
        self.checkpoint.is_final = True
        self._write_checkpoint()

    def _record_releases(self, server_round: int) -> None:
        """Stored before the requests are sent, so that a round that is repeated counts twice."""
        if self.privacy.noise_multiplier and not self.personalization.is_local_round(server_round):
            counts = self.checkpoint.release_counts
            counts |= {
                client: counts.get(client, 0) + 1 for client in self.strategy.exchange.requests
            }
            self._write_checkpoint()

    def _summarize_privacy(self) -> dict[str, Any]:
        """`epsilon` is that of the site which has been asked for the most updates."""
        settings = self.config.privacy
        values = settings.model_dump(include={"secure_aggregation"})
        if settings.noise_multiplier:
            count = max(self.checkpoint.release_counts.values(), default=0)
            epsilon = compute_epsilon([settings.noise_multiplier] * count, settings.delta)
            values = settings.model_dump() | {"releases": count, "epsilon": epsilon}
        return {"privacy": values} if settings.is_enabled else {}

    def _record_baselines(self) -> None:
        self.checkpoint.baselines |= self._split_by_site(lambda reply: reply.baselines)

    def _record_validation(self, state: AggregatorState) -> None:
        """The latest exchange has scored `state`, which is the state after `checkpoint.round`."""
        checkpoint, scores = self.checkpoint, self._split_by_site(lambda reply: reply.scores)
        if checkpoint.history and scores:
            entry = checkpoint.history[-1]
            entry |= aggregate_metrics(list(scores.values()))
            for site, metrics in self._select_site_results(scores).items():
                entry["sites"].setdefault(self._get_site_name(site), {}).update(metrics)
        if is_no_worse(scores, checkpoint.best_scores):
            if not self.personalization.is_local_round(checkpoint.round):
                checkpoint.best = state.model.shared | state.model.buffers
            checkpoint.best_round, checkpoint.best_scores = checkpoint.round, scores

    def _finish_run(self) -> dict[str, Any]:
        # Matplotlib is slow to import.
        from fedora_flwr.reporting.run_report import write_run_report

        checkpoint = self.checkpoint
        self._write_policies()
        for _ in range(self.membership.delivery_attempts):
            self._deliver_policy()
        summary = self._build_summary()
        write_run_report(self.directory, summary, checkpoint.history)
        return summary

    def _build_policy(self) -> StoredPolicy:
        """The best global model, and the sites' own if a version 1 checkpoint has those."""
        checkpoint, model = self.checkpoint, self.strategy.state.model
        site_models = {
            site: model.replace_arrays(arrays)
            for site, arrays in checkpoint.best_client_models.items()
        }
        best = model.replace_arrays(checkpoint.best)
        return StoredPolicy(self.config, self.network_spec, best, site_models)

    def _write_policies(self) -> None:
        policy, own_models = self._build_policy(), self.membership.read_site_models()
        if own_models or policy.site_models:
            site_models = {
                site.index: own_models.get(site.index, policy.get_parameters(site.index))
                for site in self.membership.sites
            }
            if self.aggregator.is_local:
                policy = policy._replace(model=Parameters(frozen=policy.model.frozen))
            else:
                write_policy(self.directory.global_policy_file, policy)
            policy = policy._replace(site_models=site_models)
        write_policy(self.directory.policy_file, policy)

    def _send_policy(
        self, clients: Sequence[int], fields: RequestFields, initial: Parameters
    ) -> None:
        policy = self._build_policy()
        arrays = {
            client: RequestArrays(policy.get_parameters(client), initial) for client in clients
        }
        requests = self.strategy.build_requests(clients, fields, arrays)
        self.strategy.receive_replies(self.strategy.send_requests(requests))

    def _deliver_policy(self) -> None:
        """Each site that has not yet done so tests the policy. A deployed one also stores it."""
        checkpoint, strategy = self.checkpoint, self.strategy
        results = checkpoint.test_results
        if not (clients := [each for each in strategy.wait_for_quorum() if each not in results]):
            return
        initial = Parameters()
        if self.config.init or self.membership.tests_initial_model:
            initial = strategy.state.model.replace_arrays(checkpoint.initial)
        method = {"method": self.config.label, "strategy": self.config.strategy.model_dump()}
        self._send_policy(clients, {"kind": "finish", "method": method}, initial)
        results |= self._split_by_site(_list_test_results)
        self._write_checkpoint()

    def _build_summary(self) -> dict[str, Any]:
        checkpoint, results = self.checkpoint, self.checkpoint.test_results
        self.strategy.require_quorum(len(results), "the final test")
        delivery = self.membership.summarize_delivery(results.keys())
        tested = {site: results[site] for site in sorted(results) if results[site]}
        sites = {
            self._get_site_name(s): each for s, each in self._select_site_results(tested).items()
        }
        byte_counts = {
            key: sum(entry[key] for entry in checkpoint.history)
            for key in ("bytes_down", "bytes_up")
        }
        return {
            "method": self.config.label,
            "seed": self.config.seed,
            "rounds": self.config.rounds,
            "best_round": checkpoint.best_round,
            "elapsed_s": self._get_elapsed_s(),
            "bytes": sum(byte_counts.values()),
            **byte_counts,
            "code": compute_code_hash(),
            "test": aggregate_metrics([site["test"] for site in tested.values()]),
            "opponents": aggregate_baselines([site["opponents"] for site in tested.values()]),
            "validation_opponents": aggregate_baselines(list(checkpoint.baselines.values())),
            "sites": sites,
            "gat": checkpoint.pretraining,
            **delivery,
            **self._summarize_privacy(),
        }

    def _write_checkpoint(self) -> None:
        self.checkpoint.set_aggregator_state(self.strategy.state)
        self.checkpoint.trained_rounds = dict(self.strategy.trained_rounds)
        self.directory.write_checkpoint(self.checkpoint)

    def _split_by_site(self, get_entries: Callable[[Reply], list[Any]]) -> dict[int, Any]:
        return self.membership.split_by_site(self.strategy.exchange.replies, get_entries)

    def _select_site_results(self, results: dict[int, Any]) -> dict[int, Any]:
        """After a secure sum, each site's entry is only a copy of the mean."""
        return {} if self.privacy.secure_aggregation else results

    def _get_baselines(self) -> dict[str, dict[str, Metrics]]:
        """On the validation episodes, by site name."""
        baselines = self.checkpoint.baselines
        return {self._get_site_name(site): metrics for site, metrics in baselines.items()}

    def _get_site_name(self, site: int) -> str:
        return self.membership.sites[site].name

    def _get_elapsed_s(self) -> float:
        return round(time.time() - self.start_time, 2)


def _list_test_results(reply: Reply) -> list[dict[str, Any]]:
    """The entries of `sites` in summary.json. Not every site has the optional fields."""
    if not reply.scores:
        return [{}]  # the site has the policy, but came after the secure sum of the results
    optional_fields = {"best_round", "settings", "promotion"}
    extras = reply.model_dump(include=optional_fields, exclude_defaults=True)
    return [
        {"test": scores, "opponents": baselines, **extras}
        for scores, baselines in zip(reply.scores, reply.baselines, strict=False)
    ]
