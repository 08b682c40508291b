"""Whole runs with secure aggregation and differential privacy, and what reaches the server."""

import json

import numpy as np
import pytest
from deployed_in_process import DeployedGrid
from flwr.common.secure_aggregation.secaggplus_constants import Stage
from in_process import run_trainer
from tiny_runs import Interrupted, have_same_result, prepare_tiny_run, resume_run

from envs.common.errors import InputError
from strategies.errors import FederationError
from strategies.privacy import gaussian, release, secagg
from strategies.privacy.contribution import UPDATE_FORMAT, flatten_arrays
from strategies.privacy.fixed_point import BASE, MODULUS
from strategies.protocol import Reply
from strategies.transport import serialization

SECURE = "privacy.secure_aggregation=true"
NOISY = ["privacy.clipping_norm=0.01", "privacy.noise_multiplier=2"]
SMALL = ["sites=3", "agent.dqn_layers=[8]", "agent.td3_layers=[8]"]


@pytest.fixture(autouse=True)
def skip_figures(monkeypatch):
    """The report is written with its text alone."""
    monkeypatch.setattr(
        "fedora_flwr.reporting.run_report.render_page",
        lambda title, subtitle, sections: "\n".join([subtitle, *(each.text for each in sections)]),
    )


def get_stage(message):
    return message.content.config_records.get(secagg.STAGE_RECORD, {}).get("stage")


def test_secure_run_equals_the_plain_one_and_no_message_holds_an_update(tmp_path, monkeypatch):
    grid, encode_contribution = DeployedGrid(tmp_path, "abcd"), release.encode_contribution
    contributions, masked_vectors = [], []

    def record_contribution(*arguments):
        contributions.append(encode_contribution(*arguments))
        return contributions[-1]

    def inspect_and_kill_d(name, request, message, reply):
        if name == "d" and get_stage(message) == Stage.COLLECT_MASKED_VECTORS:
            contributions.pop()
            grid.offline = {"d"}  # it has shared its keys, so the others' masks include its own
            return []
        content = reply.content
        assert set(content.array_records) <= {secagg.MASKED_RECORD}
        assert serialization.count_bytes(reply) < 10_000 or secagg.MASKED_RECORD in content
        if "payload" in content:
            plain_reply = Reply.model_validate_json(content["payload"]["json"])
            assert plain_reply.model_fields_set and plain_reply == Reply(
                network_spec=plain_reply.network_spec
            )
        if secagg.MASKED_RECORD in content:
            masked_vectors.append(content[secagg.MASKED_RECORD]["vector"].numpy()[1:])
        return reply

    def kill_d(name, request, message, reply):
        grid.offline = {"d"} if name == "d" and request.train else grid.offline
        return [] if name in grid.offline else reply

    monkeypatch.setattr(release, "encode_contribution", record_contribution)
    secure = grid.train("rounds=1", SECURE, out="secure", tamper=inspect_and_kill_d)
    grid.offline = set()
    plain = grid.train("rounds=1", out="plain", tamper=kill_d)

    assert len(masked_vectors) == 3 * 3  # the round, the last validation and the test
    for masked, (digits, _) in zip(masked_vectors, contributions, strict=True):
        # A uniform mask leaves 1 value in 128 within the range of a digit.
        assert (masked <= BASE).mean() < 0.5 and masked.max() > MODULUS / 16
        assert (masked == digits + BASE / 2).mean() < 0.1
    actual, expected, initial = (
        flatten_arrays(arrays)
        for arrays in (
            *(run.read_checkpoint().model for run in (secure, plain)),
            plain.read_checkpoint().initial,
        )
    )
    assert np.abs(expected - initial).max() > 1e-4
    np.testing.assert_allclose(actual, expected, atol=UPDATE_FORMAT.step / 2, rtol=2**-23)
    (entry,), summary = secure.read_history(), secure.read_summary()
    assert entry["left_out"] == {"d": "it went offline"}
    assert entry["sites"] == entry["train"] == summary["sites"] == {}
    for key in ("opponents", "validation_opponents"):
        assert summary[key]["heft"]["episodes"] == pytest.approx(3)
    plain_cost = plain.read_summary()["opponents"]["heft"]["cost"]
    assert summary["opponents"]["heft"]["cost"] == pytest.approx(plain_cost, rel=1e-12)
    assert "4 sites" in (report := secure.report_file.read_text()) and "only sums" in report

    # A late site gets the policy. Its scores would be a sum over one site, so they are withheld.
    grid.offline = set()
    grid.train("rounds=1", SECURE, out="secure", resume=True, tamper=inspect_and_kill_d)
    assert len(masked_vectors) == 3 * 3 and secure.read_summary()["test"] == summary["test"]
    assert not secure.has_work_left


def test_secure_round_fails_below_three_sites_and_resumes_exactly(tmp_path):
    def lose_site_1(site, message, reply):
        return None if site == 1 and get_stage(message) == Stage.COLLECT_MASKED_VECTORS else reply

    settings = [*SMALL, SECURE, "rounds=2", "evaluation.every=9", "strategy.local_fraction=0.5"]
    directory = prepare_tiny_run(tmp_path / "resumed", *settings)
    with pytest.raises(FederationError, match="secure aggregation needs 3 sites, but 2 remained"):
        run_trainer(directory, lose_site_1)
    uninterrupted = run_trainer(prepare_tiny_run(tmp_path / "uninterrupted", *settings))
    assert have_same_result(resume_run(directory), uninterrupted)


def test_update_beyond_the_range_fails_instead_of_being_clipped(tmp_path):
    per_site = "per_site=[{priority: 1e15}, {}, {}]"
    with pytest.raises(FederationError, match=r"(?s)site-0.*OverflowError.*beyond 3.36e"):
        run_trainer(
            prepare_tiny_run(tmp_path, *SMALL, SECURE, "strategy.weighting=priority", per_site)
        )


@pytest.mark.parametrize(
    ("settings", "deviation"),
    [
        ([], 0.02 / 4**0.5),
        ([SECURE], 0.02 / 3**0.5 / 4**0.5),
        ([SECURE, "federation.quorum=1"], 0.005),
    ],
)
def test_model_gets_the_noise_of_the_mean(tmp_path, monkeypatch, settings, deviation):
    """z C = 0.02 is in each upload, or in a sum over as few sites as the threshold allows."""
    monkeypatch.setattr(gaussian, "draw_standard_normal", np.random.default_rng(0).standard_normal)
    settings = ["sites=4", "rounds=1", "federation.quorum=0.5", *NOISY, *settings]
    checkpoint = run_trainer(prepare_tiny_run(tmp_path, *settings)).read_checkpoint()
    change = flatten_arrays(checkpoint.model) - flatten_arrays(checkpoint.initial)
    assert change.std() == pytest.approx(deviation, rel=0.05)


def test_noisy_run_withholds_metrics_and_counts_a_repeated_round(tmp_path):
    uploads = []

    def inspect_reply(site, message, reply):
        if message.metadata.message_type == "train":
            payload, arrays = serialization.unpack_reply(reply)
            assert payload == Reply()
            uploads.append(flatten_arrays(arrays.model.shared))
        return reply

    def interrupt_round_1(site, message, reply):
        if inspect_reply(site, message, reply) and uploads:
            raise Interrupted
        return reply

    directory = prepare_tiny_run(tmp_path, *SMALL, *NOISY, "strategy.rule=median")
    with pytest.raises(Interrupted):
        run_trainer(directory, interrupt_round_1)
    summary = run_trainer(directory, inspect_reply).read_summary()

    assert (uploads[0] != uploads[1]).mean() > 0.9  # one seed, site and round, but other noise
    # 4 releases at z = 2 are one at z = 1: 5.4 / 2 + ln(4.4 / 5.4) - ln(5.4e-5) / 4.4.
    assert summary["privacy"]["epsilon"] == pytest.approx(4.728, rel=1e-3)
    assert [entry["privacy"]["releases"] for entry in directory.read_history()] == [2, 3, 4]
    assert summary["best_round"] == 3 and not summary["validation_opponents"]
    assert "epsilon 4.72" in directory.report_file.read_text()


def test_local_rounds_and_rounds_without_a_site_cost_it_no_privacy(tmp_path):
    settings = ["sites=4", "rounds=4", "strategy.local_fraction=0.25", "strategy.participation=0.5"]
    directory = run_trainer(prepare_tiny_run(tmp_path, *SMALL[1:], *NOISY, *settings))
    counts = directory.read_checkpoint().release_counts.values()
    assert sum(counts) == 3 * 2 and directory.read_summary()["privacy"]["releases"] == max(counts)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([SECURE, "method=scaffold"], "scaffold needs each site's own update"),
        ([SECURE, "strategy.rule=median"], "median needs each site's own update"),
        ([SECURE, "strategy.compression=topk"], "topk needs each site's own update"),
        ([SECURE, "strategy.participation=0.6"], r"at least 3 sites .* \(got 2 of 3\)"),
        ([SECURE, "sites=101"], "at most 100"),
        ([SECURE, "method=centralized"], "pools the sites' data"),
        ([*NOISY, "method=scaffold"], "mean gradient"),
        ([*NOISY, "method=fednova"], "step counts"),
        ([*NOISY, "strategy.compression=int8"], "before it gets its noise"),
        ([*NOISY, "agent.normalize_observations=true"], "without noise"),
        ([*NOISY, SECURE, "strategy.weighting=priority"], "needs equal weights"),
        (NOISY[1:], "set both clipping_norm and noise_multiplier"),
        ([*NOISY, "privacy.delta=1"], "privacy.delta"),
    ],
)
def test_incompatible_settings_are_refused_with_the_reason(tmp_path, settings, expected):
    with pytest.raises(InputError, match=expected):
        prepare_tiny_run(tmp_path / "run", *SMALL, *settings)
    assert not (tmp_path / "run").exists()


def test_site_refuses_a_run_below_its_floor(tmp_path):
    grid = DeployedGrid(tmp_path, "a")
    file = grid.bundle("a") / "site.yaml"
    original = file.read_text()

    file.write_text(original.replace("secure_aggregation: false", "secure_aggregation: true"))
    with pytest.raises(InputError, match=r"a: its site.yaml requires privacy.secure_aggregation"):
        grid.train(*NOISY, out="plain")
    file.write_text(original.replace("max_epsilon: null", "max_epsilon: 3.5"))
    with pytest.raises(InputError, match=r"requires differential privacy, with epsilon <= 3.5"):
        grid.train(out="noiseless")
    with pytest.raises(InputError, match=r"3 updates give epsilon 4\.0.* at delta 1e-05"):
        grid.train(*NOISY, "rounds=3", "privacy.delta=0.5", out="long")

    def interrupt_round_2(name, request, message, reply):
        if request.round == 2:
            raise Interrupted
        return reply

    with pytest.raises(Interrupted):
        grid.train(*NOISY, "rounds=2", tamper=interrupt_round_2)
    grid.services.clear()  # the site's process restarts
    with pytest.raises(InputError, match=r"round 2 .* 3 updates give epsilon"):
        grid.train(*NOISY, "rounds=2", resume=True)
    (ledger,) = grid.bundle("a").glob("state/privacy/*.json")
    assert json.loads(ledger.read_text()) == [2, 2]
