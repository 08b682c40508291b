import os
import sysconfig

import pytest

# One thread, as at a site. NumPy reads this when it is imported, and the package imports it.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

from fedora_flwr.quiet import OFFLINE_ENVIRONMENT

# Before anything imports Flower, W&B or torch. Tests that start Ray also use a private HOME.
os.environ.update(OFFLINE_ENVIRONMENT)
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no worker is left to run one alone at the end."""
    items.sort(
        key=lambda item: (
            item.path.name != "test_flower.py",
            item.path.parent.name != "integration",
        )
    )


@pytest.fixture(scope="session", autouse=True)
def isolate_user_data(tmp_path_factory):
    """Keep trust records and default state files out of the developer's home directory."""
    for name in ("XDG_DATA_HOME", "XDG_STATE_HOME"):
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished run directory. Tests must not change it."""
    from in_process import train

    return train(tmp_path_factory.mktemp("smoke"))
