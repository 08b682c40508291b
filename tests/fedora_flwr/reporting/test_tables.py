"""Rankings, ratios and progress lines, on hand-computed numbers."""

from fedora_flwr.reporting.metrics import aggregate_metrics, build_table_rows
from fedora_flwr.reporting.progress import format_round_line, format_site_table


def build_metrics(composite, cost=0.1, completion_rate=1.0):
    return {"composite": composite, "cost": cost, "completion_rate": completion_rate, "episodes": 1}


def test_build_table_rows_ranks_by_composite_and_names_best_tuned_baseline():
    results = {
        "late": build_metrics(0.6, cost=0.1, completion_rate=0.5),
        "greedy-tuned": build_metrics(0.5, cost=0.2),
        "sjf-tuned": build_metrics(0.4, cost=0.4),
        "heft": build_metrics(0.3, cost=0.3),
    }
    assert [(row[0], *row[-2:]) for row in build_table_rows(results)] == [
        ("policy", "completion_rate", "x sjf-tuned"),
        ("heft", "100.0%", "0.750"),
        ("sjf-tuned", "100.0%", "1.000"),
        ("greedy-tuned", "100.0%", "1.250"),
        ("late", "50.0%", "1.500"),
    ]
    del results["sjf-tuned"]
    assert build_table_rows(results)[0][-1] == "x greedy-tuned"
    del results["greedy-tuned"]
    assert build_table_rows(results)[0][-1] == "completion_rate"


def test_aggregate_metrics_skips_missing_diagnostics_but_not_missing_shares():
    sites = [{"episodes": 1, "q_mean": 8.0, "share_server_1": 0.8}, {"episodes": 3}]
    assert aggregate_metrics(sites) == {"episodes": 4, "q_mean": 8.0, "share_server_1": 0.2}


def test_format_round_line_labels_score_with_its_round_and_uses_its_sites():
    validated = {"round": 1, **build_metrics(0.3, completion_rate=0.99)}
    validated["sites"] = {"present": build_metrics(0.3), "absent": {"train": {}}}
    baselines = {
        "present": {"greedy-tuned": build_metrics(0.5), "sjf-tuned": build_metrics(0.4)},
        "absent": {"greedy-tuned": build_metrics(0.1), "sjf-tuned": build_metrics(9.0)},
    }
    assert format_round_line([validated, {"elapsed_s": 61}], 9, 3601, baselines) == (
        "round   2/9  1:01, 1:00:01 left  "
        "after round 1: composite 0.3000 (0.750 x sjf-tuned), 99.0% completed"
    )


def test_format_site_table_names_best_baseline_of_each_site():
    def build_site(greedy, sjf):
        baselines = {"greedy-tuned": build_metrics(greedy), "sjf-tuned": build_metrics(sjf)}
        return {"test": build_metrics(0.1), "opponents": baselines}

    summary = build_site(1, 1) | {"sites": {"a": build_site(0.2, 0.3), "b": build_site(0.5, 0.4)}}
    assert [line.split() for line in format_site_table(summary).splitlines()[-2:]] == [
        ["a", "0.1000", "0.2000", "(greedy-tuned)"],
        ["b", "0.1000", "0.4000", "(sjf-tuned)"],
    ]
