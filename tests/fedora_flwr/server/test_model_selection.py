import numpy as np
import pytest
from flwr.app import Message
from in_process import run_trainer
from tiny_runs import prepare_tiny_run

from fedora_flwr.server.model_selection import is_no_worse
from strategies.protocol import Reply, Request
from strategies.transport import serialization


def build_scores(**composites):
    return {
        int(name[-1]): {"composite": value, "cost": -value, "episodes": 1}
        for name, value in composites.items()
    }


def test_is_no_worse_compares_composite_on_the_common_sites():
    best = build_scores(site0=1, site1=100)
    assert not is_no_worse(build_scores(site0=2), best)  # its mean is lower only without site 1
    assert is_no_worse(build_scores(site1=99, site2=1000), best)
    assert is_no_worse(best, best) and is_no_worse(build_scores(site2=5), best)


@pytest.mark.parametrize("fault", ["nan", "absent"])
def test_best_model_survives_a_round_without_one_site(fault, tmp_path, monkeypatch):
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)
    returns_by_validating_round = {2: 500, 3: 20, 4: 10, 5: 5}

    def set_returns(site, message, reply):
        if not message.content:
            return reply
        request = Request.model_validate_json(serialization.unpack_payload(message)[0])
        text, groups = serialization.unpack_payload(reply)
        payload = Reply.model_validate_json(text)
        if request.validate_model:
            payload.scores[0]["return"] = returns_by_validating_round[request.round]
        if (site, request.round) == (1, 3):
            if fault == "absent":
                return None
            groups["model-shared"] = {k: v * np.nan for k, v in groups["model-shared"].items()}
        return Message(serialization.pack_payload(payload, groups), reply_to=message)

    settings = ["env.id=CartPole-v1", "rounds=4", "agent.kind=hybrid", "training.steps=null"]
    directory = run_trainer(prepare_tiny_run(tmp_path, *settings), set_returns)
    history = directory.read_history()
    assert [entry["return"] for entry in history] == [500, 20, 10, 5]
    assert list(history[2]["left_out"]) == ["site-1"]
    assert directory.read_summary()["best_round"] == 1
