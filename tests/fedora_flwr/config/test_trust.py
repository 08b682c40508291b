"""Stored Python modules are imported only if the user has a reason to trust them."""

import importlib.util
import py_compile
import shutil

import pytest
from in_process import train
from tiny_runs import TINY

import fedora_flwr
from fedora_flwr.installation import ROOT

MARKER = "\nimport pathlib\npathlib.Path({path!r}).touch()\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT / "examples")
        output_directory = tmp_path_factory.mktemp("trust")
        return train(output_directory, *TINY, "rounds=1", config="thermostat.yaml").path


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(trained, tmp_path / "run")


def test_evaluate_imports_the_modules_that_this_user_stored(run):
    assert "return" in fedora_flwr.evaluate(run)[0]


def test_evaluate_imports_foreign_modules_only_with_trust_code(run, tmp_path):
    with (run / "modules" / "thermostat.py").open("a") as module:
        module.write(MARKER.format(path=str(tmp_path / "imported")))
    for source in (run, run / "policy.safetensors"):
        with pytest.raises(fedora_flwr.InputError, match="--trust-code"):
            fedora_flwr.evaluate(source)
    assert not (tmp_path / "imported").exists()
    fedora_flwr.evaluate(run, trust_code=True)
    assert (tmp_path / "imported").exists()


def test_evaluate_imports_foreign_modules_that_equal_the_local_ones(run, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "other-user"))
    with pytest.raises(fedora_flwr.InputError, match="--trust-code"):
        fedora_flwr.evaluate(run)
    shutil.copy(ROOT / "examples" / "thermostat.py", tmp_path)
    assert "return" in fedora_flwr.evaluate(run)[0]


def test_evaluate_ignores_bytecode_that_came_with_the_run(run, tmp_path):
    source = tmp_path / "other.py"
    source.write_text(MARKER.format(path=str(tmp_path / "imported")))
    bytecode = importlib.util.cache_from_source(run / "modules" / "thermostat.py")
    py_compile.compile(
        source, bytecode, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH
    )
    fedora_flwr.evaluate(run)
    assert not (tmp_path / "imported").exists()
