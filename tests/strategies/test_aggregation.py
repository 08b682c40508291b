"""The aggregators on clients with the loss h_i / 2 * ||y - m_i||^2, whose fixed points are known.

K steps of SGD at the rate r take a client from x to m_i + (1 - r h_i)^K (x - m_i). So FedAvg
settles at the mean of the m_i weighted by p_i (1 - (1 - r h_i)^K_i), about p_i K_i h_i. The true
optimum weighs them by p_i h_i.
"""

import numpy as np
import pytest
import torch
from in_process import InProcessGrid

from clients.algorithms.optimizer import FlatAdam
from clients.algorithms.regularizers import ControlVariates, ProximalTerm
from fedora_flwr.config.aggregators import AGGREGATORS, build_aggregator
from fedora_flwr.config.loading import load_config
from strategies.aggregators.base import AggregatorState, Update
from strategies.errors import FederationError
from strategies.protocol import Parameters, RequestArrays

W, B = "dqn.0.weight", "dqn.0.bias"
OPTIMA, CURVATURES = np.array([0.0, 1.0, 5.0]), np.array([1.0, 2.0, 4.0])
OPTIMUM = 22 / 7  # sum h_i m_i / sum h_i


def build_model(value):
    return {W: np.full((1, 1, 1), value, np.float32), B: np.full((1, 1, 1), value, np.float32)}


def get_value(model):
    return float(model[W].item())


def train_sgd(site, request, steps, rate):
    y, raw = get_value(request.model.shared), []
    correction = request.corrections[W].item() if request.corrections else 0
    for _ in range(steps):
        raw.append(CURVATURES[site] * (y - OPTIMA[site]))
        y -= rate * (raw[-1] + correction)
    return build_model(y), build_model(np.mean(raw))


def train_adam(site, request, steps, rate, mu=0.0):
    """The sites' own optimiser."""
    optimizer = FlatAdam({name: torch.tensor(x) for name, x in request.model.shared.items()})
    variates = ControlVariates(request.corrections)
    optimizer.start_round([variates] * bool(request.corrections) + [ProximalTerm(mu)])
    for _ in range(steps):
        optimizer.gradient.copy_(CURVATURES[site] * (optimizer.values - OPTIMA[site]))
        optimizer.step(rate)
    weights = {name: y.numpy() for name, y in optimizer.split_vector(optimizer.values).items()}
    return weights, variates.compute_mean_gradients()


def build_state(shared):
    return AggregatorState(Parameters(shared))


def run_rounds(
    aggregator, steps, rounds, rate, client=train_sgd, get_clients=lambda round_: (0, 1, 2)
):
    """`aggregator` may be the name of a built-in one."""
    aggregator = AGGREGATORS[aggregator]() if isinstance(aggregator, str) else aggregator
    state = build_state(build_model(2))
    for round_ in range(rounds):
        requests, updates = aggregator.get_client_parameters(state, range(3)), []
        for site in get_clients(round_):
            weights, gradients = client(site, requests[site], steps[site], rate)
            weight = 1 / len(get_clients(round_))
            updates.append(Update(site, weights, weight, {"dqn": steps[site]}, {}, gradients))
        state = aggregator.aggregate_updates(state, updates)
    return get_value(state.model.shared)


def build_flower_aggregator(name, options="{}"):
    InProcessGrid(3)  # a Message cannot be made outside a run
    settings = [f"strategy.rule=flwr.serverapp.strategy:{name}", f"strategy.options={options}"]
    return build_aggregator(load_config(overrides=settings))


def test_fednova_removes_the_bias_of_fedavg_under_unequal_steps():
    steps, rate = np.array([20, 2, 2]), 0.002
    contraction = 1 - (1 - rate * CURVATURES) ** steps
    biased_optimum = np.average(OPTIMA, weights=contraction)
    assert biased_optimum < OPTIMUM - 1
    assert run_rounds("average", steps, 500, rate) == pytest.approx(biased_optimum, abs=1e-3)
    assert run_rounds("fednova", steps, 500, rate) == pytest.approx(OPTIMUM, abs=0.02)


@pytest.mark.parametrize("client", [train_sgd, train_adam])
def test_fednova_equals_fedavg_under_equal_steps(client):
    nova, average = (run_rounds(r, [5] * 3, 4, 0.05, client) for r in ("fednova", "average"))
    assert nova == pytest.approx(average) and nova != pytest.approx(2)


def test_fednova_normalizes_per_network_and_accepts_zero_steps():
    model = {"dqn.w": np.zeros(1), "actor.w": np.zeros(1)}
    updates = [
        Update(
            0, {"dqn.w": np.array([4.0]), "actor.w": np.array([0.0])}, 0.5, {"dqn": 1, "actor": 0}
        ),
        Update(
            1, {"dqn.w": np.array([6.0]), "actor.w": np.array([8.0])}, 0.5, {"dqn": 3, "actor": 2}
        ),
    ]
    merged = AGGREGATORS["fednova"]().aggregate_updates(build_state(model), updates).model.shared
    assert merged["dqn.w"] == 2 * (4 / 1 + 6 / 3) / 2
    assert merged["actor.w"] == 1 * (8 / 2) / 2


@pytest.mark.parametrize(
    "get_clients",
    [lambda round_: (0, 1, 2), lambda round_: {0, 1, 2} - {round_ % 3}],
    ids=["all", "two"],
)
def test_scaffold_reaches_the_optimum_that_fedavg_misses(get_clients):
    results = {
        r: run_rounds(r, [20, 5, 2], 150, 0.02, train_sgd, get_clients)
        for r in ("scaffold", "average")
    }
    assert results["scaffold"] == pytest.approx(OPTIMUM, abs=1e-3)
    assert abs(results["average"] - OPTIMUM) > 0.5


def test_scaffold_corrects_adam_which_converges_to_the_median():
    assert run_rounds("scaffold", [3] * 3, 100, 0.01, train_adam) == pytest.approx(
        OPTIMUM, abs=0.06
    )
    assert run_rounds("average", [3] * 3, 150, 0.01, train_adam) == pytest.approx(1, abs=0.06)


def test_scaffold_server_variate_is_the_mean_of_all_clients_when_replies_are_lost():
    scaffold, state, variates = AGGREGATORS["scaffold"](), build_state(build_model(0)), np.zeros(3)
    for replies in ({0: 3.0, 1: 6.0}, {2: -12.0}, {2: -12.0}, {0: 1.0, 1: 2.0, 2: 9.0}, {1: 5.0}):
        updates = [
            Update(site, build_model(0), 1 / len(replies), {"dqn": 1}, {}, build_model(variate))
            for site, variate in replies.items()
        ]
        state = scaffold.aggregate_updates(state, updates)
        variates[list(replies)] = list(replies.values())
        requests = scaffold.get_client_parameters(state, range(3)).values()
        sent = [get_value(request.corrections) for request in requests]
        assert sent == pytest.approx(variates.mean() - variates)
    without_revoked = scaffold.get_client_parameters(state, [0, 1]).values()
    assert [get_value(request.corrections) for request in without_revoked] == [3 - 1, 3 - 5]


@pytest.mark.parametrize("name", ["average", "fednova", "scaffold"])
def test_aggregators_average_buffers(name):
    def build_buffers(value):
        return {"normalizer.mean": np.float32([value])}

    aggregator = AGGREGATORS[name]()
    updates = [
        Update(site, build_model(0), weight, {"dqn": 1}, {}, build_model(0), build_buffers(mean))
        for site, (weight, mean) in enumerate([(0.25, 4), (0.75, 8)])
    ]
    state = AggregatorState(Parameters(build_model(0), build_buffers(0)))
    requests = aggregator.get_client_parameters(
        aggregator.aggregate_updates(state, updates), [0, 1]
    )
    means = [request.model.buffers["normalizer.mean"].item() for request in requests.values()]
    assert means == [7, 7]


@pytest.mark.parametrize("mu", [0.0, 3.0])
def test_local_training_equals_adam_on_the_proximal_loss(mu):
    """Autograd gives the gradient mu (y - x), and with mu = 0 the loss is FedAvg's."""
    y = torch.tensor(2.0, requires_grad=True)
    optimiser = torch.optim.Adam([y], lr=0.3)
    for _ in range(15):
        optimiser.zero_grad()
        (CURVATURES[2] / 2 * (y - OPTIMA[2]) ** 2 + mu / 2 * (y - 2) ** 2).backward()
        optimiser.step()
    assert get_value(
        train_adam(2, RequestArrays(Parameters(build_model(2))), 15, 0.3, mu)[0]
    ) == pytest.approx(y.item(), abs=1e-4)


def test_flower_fedavg_equals_fedavg_even_with_one_client():
    def sample_clients(round_):
        return (1,) if round_ % 2 else (0, 2)

    expected, actual = (
        run_rounds(aggregator, [5, 3, 1], 4, 0.05, train_sgd, sample_clients)
        for aggregator in ("average", build_flower_aggregator("FedAvg"))
    )
    assert actual == pytest.approx(expected)


def test_flower_fedmedian_ignores_an_outlier():
    assert run_rounds(build_flower_aggregator("FedMedian"), [60] * 3, 2, 0.2) == pytest.approx(
        OPTIMA[1]
    )


def test_flower_fedadam_restores_its_moments_from_the_state():
    x, mean, square, state = 0.0, 0.0, 0.0, build_state(build_model(0))
    for round_ in (1, 2, 3):
        aggregator = build_flower_aggregator(
            "FedAdam", "{eta: 0.5}"
        )  # a new one, as after a restart
        updates = [Update(0, build_model(4), 0.25, {}), Update(1, build_model(8), 0.75, {})]
        state = aggregator.aggregate_updates(state, updates)
        mean, square = 0.9 * mean + 0.1 * (7 - x), 0.99 * square + 0.01 * (7 - x) ** 2
        rate = 0.5 * (1 - 0.99 ** (round_ + 1)) ** 0.5 / (1 - 0.9 ** (round_ + 1))  # Flower's count
        x += rate * mean / (square**0.5 + 1e-3)
        assert get_value(state.model.shared) == pytest.approx(x, rel=1e-5)


def test_flower_fedavgm_restores_its_momentum_from_the_state():
    state = build_state(build_model(0))
    for expected in (4, 4 + 0.5 * 4):
        aggregator = build_flower_aggregator("FedAvgM", "{server_momentum: 0.5}")
        state = aggregator.aggregate_updates(state, [Update(0, build_model(4), 1.0, {})])
        assert get_value(state.model.shared) == expected


def test_flower_aggregator_seeds_sampling_and_exposes_proximal_mu():
    results = {
        run_rounds(build_flower_aggregator("FedAvg", "{fraction_train: 0.4}"), [3] * 3, 8, 0.05)
        for _ in "abc"
    }
    assert len(results) == 1
    assert build_flower_aggregator("FedProx", "{proximal_mu: 0.7}").proximal_mu == 0.7


def test_flower_aggregator_names_a_missing_metric():
    with pytest.raises(FederationError, match="train_loss"):
        run_rounds(
            build_flower_aggregator("QFedAvg", "{client_learning_rate: 0.1}"), [1] * 3, 1, 0.1
        )
