"""A bundle's Compose file and systemd unit, as Compose and systemd read them."""

import os
import shutil
import subprocess

import pytest
import yaml

from fedora_flwr.config.loading import load_config
from fedora_flwr.deployment.enrolment import create_federation

pytestmark = pytest.mark.deployment


@pytest.fixture(params=["server", "site"])
def role(request):
    return request.param


@pytest.fixture
def bundle(tmp_path, role):
    create_federation(tmp_path / "bundles", "localhost", 8443, None, ["a"], load_config())
    return tmp_path / "bundles" / {"server": "server", "site": "sites/a"}[role]


def find_compose_command():
    for command in (["docker", "compose"], ["docker-compose"]):
        is_installed = shutil.which(command[0])
        if (
            is_installed
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return command
    return pytest.skip("Docker Compose is not installed")


def test_compose_accepts_the_file_only_with_an_owner(bundle, role):
    def read_config(owner):
        command, environment = [*find_compose_command(), "config"], os.environ | {"OWNER": owner}
        return subprocess.run(command, cwd=bundle, env=environment, capture_output=True, text=True)

    result = read_config("1000:100")
    assert result.returncode == 0, result.stderr
    service = yaml.safe_load(result.stdout)["services"][role]
    assert (service["command"], service["user"]) == (["deploy", role, "/bundle"], "1000:100")
    assert str(bundle) in str(service["volumes"])
    assert "set OWNER" in read_config("").stderr


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_verifies_the_unit(bundle, role, tmp_path):
    def verify_unit():
        """systemd reports most errors as warnings, with exit status 0."""
        command = ["systemd-analyze", "--user", "verify", unit]
        environment = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        return result.returncode, [line for line in result.stderr.splitlines() if unit.name in line]

    unit = bundle / f"fedora-flwr-{role}.service"
    assert verify_unit() == (0, [])
    unit.write_text(unit.read_text().replace("Restart=always", "Restart=allways"))
    assert verify_unit()[1]
