import pytest
from in_process import run_trainer

from fedora_flwr.runtime.job import Outcome


@pytest.fixture
def flower_starts(tmp_path, monkeypatch):
    """The runs of each Flower start. They are trained in this process instead."""
    submitted = []

    def simulate(directories, node_count, simulation, log, start_time):
        outcome = Outcome()
        submitted.append([])
        for directory in directories:
            submitted[-1].append(f"{directory.path.parent.name}/{directory.path.name}")
            try:
                run_trainer(directory, log=log)
            except Exception as error:
                outcome.errors[str(directory.path)], outcome.status = str(error), 1
        return outcome

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fedora_flwr.runtime.launcher.simulate_runs", simulate)
    monkeypatch.setattr("fedora_flwr.reporting.run_report.write_run_report", lambda *_: None)
    return submitted


@pytest.fixture
def no_plotting(monkeypatch):
    """Matplotlib takes most of a small comparison's time."""
    for module in ("report", "studies.fedora", "studies.federation"):
        monkeypatch.setattr(f"fedora_flwr.experiments.{module}.plot_charts", lambda *_: None)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
