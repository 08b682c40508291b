"""Generated graphs, the mix at a site, channels, traces and arrivals."""

import networkx as nx
import numpy as np
import pytest
from pytest import approx

from envs.model.settings import OffloadingSettings, WorkloadSettings
from envs.offloading.baselines.heuristics import Greedy
from envs.offloading.simulator.state import DOWN, UP
from envs.offloading.workloads.generator import FAMILIES, generate_graphs, sample_families
from envs.offloading.workloads.workload import Workload
from fedora_flwr.installation import ROOT


def generate_digraph(family, tasks, seed=0):
    settings = WorkloadSettings(tasks=tasks)
    sampled = generate_graphs(
        np.random.default_rng(seed), np.array([FAMILIES.index(family)]), settings
    )
    result = nx.empty_graph(tasks, nx.DiGraph)
    result.add_edges_from(sampled.edges.tolist())
    assert result.number_of_edges() == len(sampled.edges)
    return result


def sample_state(episodes=20, **settings):
    return Workload(OffloadingSettings(**settings)).sample(np.random.default_rng(0), episodes)


@pytest.mark.parametrize("family", FAMILIES)
def test_generate_graphs_is_acyclic_with_one_entry_task(family):
    for tasks in range(1, 41):
        sampled = generate_digraph(family, tasks, seed=tasks)
        assert nx.is_directed_acyclic_graph(sampled)
        assert len(nx.descendants(sampled, 0)) == tasks - 1


def test_generate_graphs_gives_each_family_its_shape():
    assert nx.dag_longest_path_length(generate_digraph("linear", 9)) == 8
    assert generate_digraph("star", 9).out_degree(0) == 8
    assert nx.is_isomorphic(generate_digraph("grid", 9).to_undirected(), nx.grid_2d_graph(3, 3))
    assert nx.is_arborescence(generate_digraph("tree", 9)) and generate_digraph(
        "tree", 9
    ).out_degree(0) in (2, 3)
    branching = generate_digraph("branching", 20)
    assert [task for task in branching if not branching.out_degree(task)] == [19]
    assert max(degree for _, degree in branching.in_degree) >= 2


def test_sample_families_draws_the_site_family_with_its_probability():
    shares = np.bincount(sample_families(np.random.default_rng(0), 50_000, 2, 0.7)) / 50_000
    assert shares == approx([0.06, 0.06, 0.7, 0.06, 0.06, 0.06], abs=0.01)


def test_workload_rates_equal_shannon_capacity():
    # 0.2 W at -60 dB over 1e-10 W of noise is an SNR of 2,000; the server's 1 W gives 10,000.
    rates = sample_state(channel={"gain_db": -60}).rates
    assert np.unique(rates[..., UP]) == approx([2e6 * np.log2(2001)])
    assert np.unique(rates[..., DOWN]) == approx([2e6 * np.log2(10001)])


def test_workload_repeats_hardware_lists_over_the_site():
    state = sample_state(
        site={"devices": 3, "device_cpu_hz": [1e9, 2e9], "server_cpu_hz": [1, 2, 3]}
    )
    assert state.devices["cpu_hz"][0].tolist() == [1e9, 2e9, 1e9]
    assert state.servers["cpu_hz"][0].tolist() == [1, 2, 3]


def test_default_limits_grow_only_beyond_the_reference_cycles():
    assert set(sample_state().apps["deadline_s"]) == {1.5}
    assert sample_state(workload={"tasks": 60}).apps["energy_budget_j"] == approx(2.0)
    assert set(sample_state(workload={"tasks": 60}, site={"deadline_s": 9}).apps["deadline_s"]) == {
        9
    }


def test_workload_arrivals_are_poisson_at_the_configured_rate():
    apps = sample_state(workload={"arrival_rate_hz": 2}).apps
    gaps = np.diff(apps["release_s"].reshape(20, -1))
    assert (gaps.mean(), gaps.std()) == approx((0.05, 0.05), rel=0.1)  # ten devices


def test_trace_replaces_the_channel_and_outages_mask_servers(tmp_path):
    (tmp_path / "walk.csv").write_text("up,down\n10,20\n0,20\n")
    trace = {
        "files": str(tmp_path / "walk.csv"),
        "unit": "Mbit/s",
        "uplink": "up",
        "downlink": "down",
    }
    (tmp_path / "app.yaml").write_text(
        "tasks: [{name: a, cycles: 1e7, output_bytes: 10},"
        " {name: b, cycles: 1e7, after: [a], allowed_on: edge-1}]"
    )
    for files in ([], [str(tmp_path / "app.yaml")]):
        state = sample_state(channel={"trace": trace}, workload={"files": files})
        assert set(state.rates[..., UP].ravel()) == {0, 1e7}
        assert set(state.rates[..., DOWN].ravel()) == {2e7}
        Greedy()(state)
        offloaded = np.flatnonzero(state.tasks["placement"])
        assert (state.rates[offloaded, state.tasks["placement"][offloaded] - 1, UP] > 0).all()
    assert set(state.tasks["placement"][state.tasks["step"] == 1]) == {2}


def test_workload_files_replace_generated_graphs():
    workload = Workload(OffloadingSettings(workload={"files": str(ROOT / "examples/applications")}))
    sampled = workload.sample(np.random.default_rng(0), 8).apps["cycles"]
    assert np.unique(sampled) == approx(sorted(app.total_cycles for app in workload.applications))
