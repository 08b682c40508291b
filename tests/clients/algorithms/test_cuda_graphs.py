"""Training on CUDA, with and without graphs."""

import numpy as np
import pytest
import torch
from pytest import approx
from single_site import SingleSite
from torch.utils._python_dispatch import TorchDispatchMode

from clients.algorithms.registry import build_algorithm
from clients.algorithms.regularizers import ProximalTerm

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
FLAT = ("agent.view=flat", "training.updates=21", "training.cycles=2", "training.policy_delay=3")


def train_rounds(directory, *settings):
    """Two rounds with FedProx and SCAFFOLD's variates; returns the last upload and reply."""
    directory.mkdir()
    site = SingleSite(directory, *settings)
    corrections = {name: np.full_like(each, 1e-3) for name, each in site.model.shared.items()}
    for round_index in (1, 2):
        upload, reply = site.request_round(round_index, mu=0.1, corrections=corrections)
        site.model.shared.update(upload.model.shared)
    return upload, reply


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations.append(function)
        return function(*args, **(kwargs or {}))


def test_dqn_td3_update_takes_tensor_rates_and_reads_no_value_back(tmp_path):
    """What a CUDA graph requires of the update, checked on the CPU."""
    site = SingleSite(tmp_path, *FLAT)
    results, recorder = [], OperationRecorder()
    for convert in (float, torch.tensor):
        algorithm = build_algorithm(site.site.problem.spec, site.config)
        algorithm.start_round([ProximalTerm(0.1)], np.random.default_rng(0))
        request = algorithm.build_request([1], None)
        rollout, _ = site.site.problem.collect_rollouts(algorithm.build_policy(), request)
        (batch,) = algorithm.sample_batches(rollout, rollout.transition_count, 1)
        rates = {name: convert(0.25) for name in algorithm.optimizers}
        with recorder:
            algorithm._apply_update(True, batch, rates)
        results.append(algorithm.optimizers["actor"].values)
    assert torch.equal(*results) and batch.continuous_masks is None
    tags = {tag for operation in recorder.operations for tag in operation.tags}
    assert tags and not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@requires_cuda
@pytest.mark.parametrize(
    "settings",
    [
        FLAT,
        (*FLAT, "agent.kind=dqn"),
        (*FLAT, "agent.kind=ddpg"),
        ("agent.order=round_robin", "agent.gat.embedding=3", "training.updates=45"),
        ("env.id=Pendulum-v1", "training.updates=20"),
    ],
)
def test_graph_replays_give_the_result_of_eager_updates(settings, tmp_path, monkeypatch):
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    settings = ("device=cuda", *settings)
    actual, actual_reply = train_rounds(tmp_path / "graphed", "training.cuda_graph=true", *settings)
    assert len(replays) > 20

    expected, expected_reply = train_rounds(tmp_path / "eager", *settings)
    assert actual_reply.steps == expected_reply.steps
    assert actual_reply.training == approx(expected_reply.training, rel=1e-3)
    for group, arrays in expected.to_groups().items():
        for name, array in arrays.items():
            assert actual.to_groups()[group][name] == approx(array, abs=1e-4), name


@requires_cuda
@pytest.mark.parametrize("kind", ["hybrid", "ppo", "sac"])
@pytest.mark.parametrize("problem", ["agent.gat.embedding=3", "env.id=Pendulum-v1"])
def test_algorithm_trains_on_cuda(kind, problem, tmp_path):
    site = SingleSite(tmp_path, "device=cuda", f"agent.kind={kind}", problem, "rounds=2")
    reply = site.train()
    assert np.isfinite(list(reply.training.values())).all()
    name = "actor.0.weight"
    assert (site.model.shared[name] != site.initial.shared[name]).any()
