"""The FDQN paper's Figs. 3 and 4, and its claims, from one comparison with the central DQN."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from envs.common.errors import InputError
from fedora_flwr.config.loading import load_config
from fedora_flwr.experiments import tables
from fedora_flwr.experiments.charts import Chart, Points, plot_charts
from fedora_flwr.experiments.comparison import compare
from fedora_flwr.experiments.report import describe_runs, estimate_curve, list_caveats
from fedora_flwr.experiments.results import compute_results
from fedora_flwr.experiments.runs import Run, load_runs
from fedora_flwr.experiments.statistics import estimate_mean, estimate_paired_difference
from fedora_flwr.experiments.studies import StudyRequest, write_study_report
from fedora_flwr.reporting.html import Section
from fedora_flwr.reporting.metrics import Rows, format_table
from fedora_flwr.runtime.job import Log

type RunsByMethod = Mapping[str, Sequence[Run]]
type MetricGetter = Callable[[Mapping[str, Any]], float | None]  # of a history entry

FEDERATED, CENTRAL = "fdqn", "central-dqn"
CONVERGENCE_TOLERANCE = 0.05  # relative to a curve's final level


def run_study(request: StudyRequest) -> None:
    expected, actual = (
        load_config(None, None, [*overrides, f"method={FEDERATED}"]).env.id
        for overrides in ([], request.overrides)
    )
    if actual != expected:
        raise InputError(f"env.id: this study requires {expected} (got {actual})")
    directory = compare(
        [FEDERATED, CENTRAL],
        request.overrides,
        seed_count=request.seed_count,
        preset=request.preset,
        output_directory=request.output_directory / "comparison",
        resume=request.resume,
        trust_code=request.trust_code,
        log=request.log,
    )
    write_figures(request.output_directory, load_runs([directory]), request.log)


def write_figures(output_directory: Path, runs: Sequence[Run], log: Log) -> None:
    methods = {
        name: [run for run in runs if run.config.method == name] for name in (FEDERATED, CENTRAL)
    }
    results = compute_results(runs)
    training = {
        name: _estimate_episode_curve(methods[name], _get_training_reward)
        for name in (FEDERATED, CENTRAL)
    }
    validation = {
        name: _estimate_episode_curve(methods[name], _get_validation_return)
        for name in (FEDERATED, CENTRAL)
    }
    levels = {results.best_baseline: results.best_baseline_validation["return"]}
    x_label = "episodes per device"
    fig3 = Chart("fig3", x_label, "training reward", {FEDERATED: training[FEDERATED]})
    fig4 = Chart("fig4", x_label, "training reward", training)
    fig4_validation = Chart(
        "fig4-validation", x_label, "validation return", validation, levels=levels
    )
    claims = build_claim_rows(methods)
    sections = [
        Section(
            "Result",
            " ".join([describe_runs(runs), *list_caveats(runs)]),
            tables.build_result_rows(results),
        ),
        Section(
            "The paper's claims",
            "A claim counts as reproduced if the 95% interval of the advantage, paired by seed, "
            f"lies above zero. A curve has converged once it comes within "
            f"{CONVERGENCE_TOLERANCE:.0%} of its mean over the last tenth of the run. "
            "Fluctuation is the mean absolute change from one point to the next.",
            claims,
        ),
        Section(
            "Fig. 3: FDQN's average reward",
            "An episode's reward while exploring, averaged over the devices and over each round's "
            f"{runs[0].config.training.episodes} episodes. Much of the rise is epsilon falling.",
            figure=plot_charts(fig3),
        ),
        Section(
            "Fig. 4: FDQN and the central DQN",
            "Left, the same measure for both. Right, each round's model without exploration, on "
            "the validation episodes, beside the best baseline.",
            figure=plot_charts(fig4, fig4_validation),
        ),
    ]
    log(f"\n{format_table(claims)}")
    charts = [fig3, fig4, fig4_validation]
    subtitle = "The paper's Figs. 3 and 4, measured with this code."
    write_study_report(output_directory, "FDQN", subtitle, sections, charts, log)


def compute_final_level(values: Sequence[float]) -> float:
    return float(np.mean(values[-max(1, len(values) // 10) :]))


def compute_convergence_time(values: Sequence[float]) -> float:
    """The percentage of the run until the curve is first within tolerance of its final level."""
    final = compute_final_level(values)
    is_converged = np.asarray(values) >= final - CONVERGENCE_TOLERANCE * abs(final)
    return 100 * float(is_converged.argmax() + 1) / len(values)


def compute_fluctuation(values: Sequence[float]) -> float:
    return float(np.abs(np.diff(values)).sum() / max(1, len(values) - 1))


def build_claim_rows(methods: RunsByMethod) -> Rows:
    def measure_seeds(
        method: str, measure: Callable[..., float], get_metric: MetricGetter
    ) -> dict[int, float]:
        return {
            run.config.seed: measure([y for y in map(get_metric, run.history) if y is not None])
            for run in methods[method]
        }

    first = measure_seeds(FEDERATED, lambda values: values[0], _get_training_reward)
    last = measure_seeds(FEDERATED, compute_final_level, _get_training_reward)
    rows = [
        ["claim", "FDQN", "against", "advantage", "verdict"],
        build_claim_row("Reward rises: last tenth, first round", last, first, 1),
    ]
    for claim, measure, sign in (
        ("Higher final reward", compute_final_level, 1),
        ("Converges sooner, % of run", compute_convergence_time, -1),
        ("Fluctuates less", compute_fluctuation, -1),
    ):
        for name, get_metric in (
            ("training", _get_training_reward),
            ("validation", _get_validation_return),
        ):
            values, reference = (
                measure_seeds(method, measure, get_metric) for method in (FEDERATED, CENTRAL)
            )
            rows.append(build_claim_row(f"{claim} ({name})", values, reference, sign))
    return rows


def build_claim_row(
    name: str, values: dict[int, float], reference: dict[int, float], sign: int
) -> list[str]:
    """`sign` is 1 if higher is better."""
    advantage = (
        estimate_paired_difference(values, reference)
        if sign > 0
        else estimate_paired_difference(reference, values)
    )
    assert advantage is not None  # a comparison gives both methods the same seeds
    verdict = (
        "one seed"
        if advantage.low is None
        else "reproduced"
        if advantage.low > 0
        else "not reproduced"
    )
    means = [f"{estimate_mean(list(each.values())).mean:.4g}" for each in (values, reference)]
    return [name, *means, tables.format_estimate(advantage, "{:+.2g}"), verdict]


def _estimate_episode_curve(runs: Sequence[Run], get_metric: MetricGetter) -> Points:
    episodes = runs[0].config.training.episodes
    return {
        round_index * episodes: point
        for round_index, point in estimate_curve(runs, get_metric).items()
    }


def _get_training_reward(entry: Mapping[str, Any]) -> float:
    return entry["train"]["reward"]


def _get_validation_return(entry: Mapping[str, Any]) -> float | None:
    return entry.get("return")
