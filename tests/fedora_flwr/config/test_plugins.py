"""A researcher's own method, with no edit to this project."""

import shutil
import sys
from importlib import import_module

import gymnasium
import numpy as np
import pytest
from in_process import run_trainer
from tiny_runs import have_same_result, interrupt_run, prepare_tiny_run, resume_run

import fedora_flwr
from fedora_flwr import InputError, RunFailed
from fedora_flwr.config.loading import load_config
from fedora_flwr.config.plugins import copy_modules, resolve_callables, use_modules
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.preparation import prepare_directory
from strategies.errors import FederationError

FLOWER = "strategy.rule=flwr.serverapp.strategy"
PRIVATE = """
from flwr.serverapp import strategy as flower
server = flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 0.01, 1.0, 2)
client = flower.DifferentialPrivacyClientSideFixedClipping(flower.FedAvg(), 0.01, 1.0, 2)
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "fedora_flwr.reporting.run_report.write_run_report", lambda *_: None
    )  # slow to draw
    return tmp_path


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_example_method_resumes_exactly_from_its_copied_modules(working_directory):
    shutil.copytree(ROOT / "examples" / "own_method", working_directory / "mine")
    method = "method=mine/momentum.yaml"
    uninterrupted = run_trainer(prepare_tiny_run("uninterrupted", method))
    assert all(line["train"]["drift"] > 0 for line in uninterrupted.read_history())
    for index, change in enumerate(["reward=credit", "hooks=null", "strategy.options.beta=0"]):
        assert not have_same_result(
            uninterrupted, run_trainer(prepare_tiny_run(f"other-{index}", method, change))
        )

    interrupted = interrupt_run(prepare_tiny_run("interrupted", method), after_round=2)
    (working_directory / "mine" / "ideas.py").write_text(
        "raise SystemExit('this is not the recorded copy')"
    )
    assert have_same_result(uninterrupted, resume_run(interrupted))


def test_copy_modules_includes_local_imports(working_directory):
    write_files(
        working_directory,
        {
            "base/base.yaml": "reward: pay:flat",
            "base/pay.py": "import numpy, wandb\nfrom lab.units import ONE\n"
            "ENTRY = 'world:Env'\ndef flat(tasks): return ONE * tasks['energy_j']",
            "mine/mine.yaml": "base: ../base/base.yaml",
            "lab/units.py": "from .deep import ONE",
            "lab/deep.py": "from one import ONE",
            **dict.fromkeys(["one.py", "world.py", "unused.py", "wandb/old.py"], "ONE = 1"),
        },
    )
    modules = prepare_tiny_run("run", "method=mine/mine.yaml").modules
    recorded = {path.relative_to(modules).as_posix() for path in modules.rglob("*.py")}
    assert recorded == {
        "pay.py",
        "lab/__init__.py",
        "lab/units.py",
        "lab/deep.py",
        "one.py",
        "world.py",
    }


def test_use_modules_isolates_runs_with_the_same_module_name(working_directory, monkeypatch):
    directories = []
    for index in range(3):
        write_files(
            working_directory,
            {"idea.py": f"def metrics(weights, received): return {{'mark': {index}}}"},
        )
        directories.append(prepare_tiny_run(f"run-{index}", "hooks=idea"))
    monkeypatch.syspath_prepend(working_directory)
    for index in (0, 1, 0):
        with use_modules(directories[index].modules):
            assert import_module("idea").metrics({}, {}) == {"mark": index}
    assert "idea" not in sys.modules


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("strategy.rule=missing:rule", "cannot import"),
        ("strategy.rule=idea:short", "too many positional"),
        ("strategy.rule=idea:NUMBER", "expected a function"),
        ("strategy.rule=strategies:mine", "rename yours"),
        ("strategy.rule=broken:rule", "line 1"),
        ("strategy.options.beta=1", "takes none"),
        (f"{FLOWER}:FedAdam strategy.options.etta=1", "etta"),
        ("strategy.rule=flwr.server.strategy:FedAvg", "Message-API"),
        ("hooks=idea", "no function `loss` or `metrics`"),
    ],
)
def test_prepare_directory_refuses_a_bad_method_before_writing(
    working_directory, settings, message
):
    idea = "NUMBER = 1\ndef short(model): pass"
    write_files(
        working_directory,
        {"idea.py": idea, "strategies.py": "def mine(): pass", "broken.py": "def ("},
    )
    with pytest.raises(InputError, match=message):
        prepare_tiny_run("run", *settings.split())
    assert not (working_directory / "run").exists()


@pytest.mark.parametrize(("result", "message"), [("m", "must return"), ("m, {'a': None}", "'a'")])
def test_aggregation_function_with_a_wrong_result_is_refused(working_directory, result, message):
    write_files(working_directory, {"idea.py": f"def rule(m, updates, state): return {result}"})
    with pytest.raises(InputError, match=message):
        run_trainer(prepare_tiny_run("run", "strategy.rule=idea:rule"))


@pytest.mark.parametrize("name", ["FedAdam", "FedMedian"])
def test_flower_strategies_train_and_resume_exactly(name):
    uninterrupted = run_trainer(prepare_tiny_run("uninterrupted", f"{FLOWER}:{name}"))
    checkpoint = uninterrupted.read_checkpoint()
    assert not any(
        np.array_equal(x, checkpoint.initial[key]) for key, x in checkpoint.model.items()
    )
    assert have_same_result(
        uninterrupted,
        resume_run(interrupt_run(prepare_tiny_run("interrupted", f"{FLOWER}:{name}"), 2)),
    )


def test_flower_strategy_with_unsaved_state_is_repeatable_but_not_resumable(working_directory):
    write_files(working_directory, {"private.py": PRIVATE})
    first, second = (
        run_trainer(prepare_tiny_run(out, "strategy.rule=private:server")) for out in "ab"
    )
    assert have_same_result(first, second)
    interrupted = interrupt_run(
        prepare_tiny_run("interrupted", "strategy.rule=private:server"), after_round=1
    )
    with pytest.raises(InputError, match="cannot be saved"):
        resume_run(interrupted)
    assert interrupted.read_checkpoint().round == 1


def test_flower_strategy_with_client_side_clipping_is_refused(working_directory):
    write_files(working_directory, {"private.py": PRIVATE})
    with pytest.raises(FederationError, match="clipping_norm"):
        run_trainer(prepare_tiny_run("run", "strategy.rule=private:client"))


def test_fedora_with_zero_mu_equals_fedavg():
    fedavg = run_trainer(prepare_tiny_run("fedavg", "method=fedavg"))
    for mu, same in ((0, True), (1, False)):
        fedora = run_trainer(
            prepare_tiny_run(f"mu-{mu}", f"strategy.mu={mu}", "strategy.weighting=equal")
        )
        assert have_same_result(fedavg, fedora) == same


def test_prepare_directory_estimates_the_duration_of_per_step_updates(capsys):
    prepare_tiny_run("quick")
    assert not capsys.readouterr().err
    prepare_tiny_run("slow", "training.updates=per_step", "agent.view=flat", "method=centralized")
    assert "on 1 free CPU core(s): 3 rounds of" in capsys.readouterr().err


def test_copy_modules_includes_networks_and_wrappers(working_directory):
    write_files(working_directory, dict.fromkeys(["nets.py", "plain.py", "scaled.py"], ""))
    wrappers = ["plain:Wrapper", {"scaled:Wrapper": {"scale": 2}}]
    settings = {"env.id": "CartPole-v1", "env.wrappers": wrappers, "agent.network": "nets:Net"}
    copy_modules(load_config(overrides=settings), working_directory / "modules")
    copies = {path.stem for path in (working_directory / "modules").iterdir()}
    assert copies == {"nets", "plain", "scaled"}


FAULTY = """
def reward(tasks):
    return 1 / 0

def rule(model, updates, state):
    return {}["absent"]

def metrics(weights, received):
    import numpy
    numpy.ones(2) + numpy.ones(3)
"""


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("reward=faulty:reward", "faulty.py, line 3, in reward: ZeroDivisionError"),
        ("strategy.rule=faulty:rule", "faulty.py, line 6, in rule: KeyError"),
        ("hooks=faulty", "faulty.py, line 10, in metrics: ValueError"),
        ("hooks=unloadable", "unloadable.py, line 2, in <module>: NameError"),
        ("hooks=incomplete", "incomplete.py, line 1, in <module>: hooks: cannot import"),
    ],
)
def test_exception_in_user_code_is_reported_once_with_file_and_line(
    working_directory, setting, expected
):
    files = {"faulty.py": FAULTY, "unloadable.py": "\nmisspelt", "incomplete.py": "import absent"}
    write_files(working_directory, files)
    lines = []
    with pytest.raises((InputError, RunFailed, FederationError)) as raised:
        run_trainer(prepare_tiny_run("run", setting), log=lines.append)
    output = "\n".join([*lines, str(raised.value)])
    assert output.count(expected) == output.count(".py") == 1


@pytest.mark.parametrize(
    "overrides",
    [
        {"reward": "__main__:reward"},
        {"hooks": "__main__"},
        {"agent": {"network": type("Net", (), {"__module__": "__main__"})}},
        {"strategy.rule": lambda model, updates, state: (model, state)},
        {"env.id": "InScript-v0"},
    ],
)
def test_train_refuses_code_that_workers_cannot_import(working_directory, monkeypatch, overrides):
    entry_point = type("Env", (gymnasium.Env,), {"__module__": "__main__"})
    spec = gymnasium.envs.registration.EnvSpec("InScript-v0", entry_point)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with pytest.raises(InputError, match=r"Move it to a file such as mine\.py"):
        fedora_flwr.train(overrides)
    assert not list(working_directory.iterdir())


def test_resolve_callables_names_an_importable_function():
    assert resolve_callables({"a": [shutil.copy, 1]}) == {"a": ["shutil:copy", 1]}


@pytest.mark.parametrize("has_copies", [True, False])
def test_resume_imports_foreign_modules_only_with_trust_code(working_directory, has_copies):
    """The configuration of the foreign run presents the run's own directory as a local one."""
    write_files(working_directory, {"mine/idea.py": "def metrics(*_): return {}"})
    write_files(working_directory, {"mine/method.yaml": "hooks: idea"})
    run = interrupt_run(prepare_tiny_run("run", "method=mine/method.yaml"), after_round=1)
    code = "open('imported', 'w').close()\ndef metrics(*_): return {}"
    write_files(run.path, {"method.yaml": "hooks: idea", "idea.py": code, "modules/idea.py": code})
    run.write_config(run.read_config().model_copy(update={"method": f"{run.path}/method.yaml"}))
    if not has_copies:
        shutil.rmtree(run.modules)
    with pytest.raises(InputError, match="--trust-code" if has_copies else "cannot import"):
        resume_run(run)
    assert not (working_directory / "imported").exists()
    if has_copies:
        run_trainer(prepare_directory(run.read_config(), run.path, resume=True, trust_code=True))
        assert (working_directory / "imported").exists()
