"""What `deploy` writes, and what a deployed site keeps to itself."""

import json
import shutil
import stat

import in_process
import pytest
from deployed_in_process import TINY, DeployedGrid, read_request
from described_sites import NAMES, assert_same_policy, write_description
from stored_bundles import install_stored_server, install_stored_sites
from typer.testing import CliRunner

import fedora_flwr
from envs.common.errors import InputError
from fedora_flwr.cli.main import app
from fedora_flwr.config.loading import load_config
from fedora_flwr.deployment.bundles import ServerBundle, SiteBundle
from fedora_flwr.deployment.site_runtime import SiteRuntime, compute_fingerprint
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.policy_file import read_policy
from strategies.transport import serialization


def run_deploy(*arguments):
    return CliRunner().invoke(app, ["deploy", *map(str, arguments)], catch_exceptions=False).output


def read_site_names(directory):
    return [site.name for site in ServerBundle(directory / "server").read().sites]


def test_init_writes_each_private_key_to_one_bundle(tmp_path):
    run_deploy("init", "fl.example.org", "a", "b", "--out", tmp_path)
    keys = {str(path.relative_to(tmp_path)): path for path in tmp_path.rglob("*.key")}
    assert keys.keys() == {
        "server/ca.key",
        "server/server.key",
        *(f"sites/{n}/node.key" for n in "ab"),
    }
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys.values()} == {0o600}
    assert len({path.read_bytes() for path in keys.values()}) == 4
    site = {path.name for path in (tmp_path / "sites" / "a").iterdir()}
    assert site == {
        "ca.crt",
        "node.key",
        "site.yaml",
        "start",
        "compose.yaml",
        "fedora-flwr-site.service",
    }
    with pytest.raises(InputError, match="not empty"):
        run_deploy("init", "fl.example.org", "c", "--out", tmp_path)


@pytest.mark.parametrize(
    ("host", "listen"),
    [("localhost", "127.0.0.1"), ("fl.example.org", "0.0.0.0"), ("2001:db8::1", "::")],
)
def test_init_chooses_the_listen_address_from_the_host(tmp_path, host, listen):
    run_deploy("init", host, "a", "--out", tmp_path)
    assert str(ServerBundle(tmp_path / "server").read().listen) == listen


def test_site_names_stay_text(tmp_path):
    names = ["1e9", "no", "${oc.env:HOME}", "a\"; $(b) 'c' # d", "Zürich: *"]
    run_deploy("init", "localhost", *names, "--out", tmp_path)
    assert read_site_names(tmp_path) == names
    assert [SiteBundle(tmp_path / "sites" / name).read().name for name in names] == names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x; return 200", "a"], "not a host name"),
        (["https://fl.example.org", "a"], "not a host name"),
        (["localhost", "../a"], "cannot name a site"),
        (["localhost", "a\nb"], "cannot name a site"),
        (["localhost", "a", "A"], "already a site"),
        (["localhost"], "name the sites"),
        (["localhost", "a", "--port", "70000"], "port"),
        (["localhost", "a", "--listen", "all"], "listen"),
        (["localhost", "a", "workload.files=absent.json"], "no file matches"),
        (["localhost", "a", "workload.history=served.sqlite"], "set it in its site.yaml"),
        (["localhost", "a", "--preset", "heterogeneous"], "no site called 'a'"),
    ],
)
def test_init_writes_nothing_for_bad_input(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        run_deploy("init", *arguments, "--out", tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_add_and_revoke_work_while_the_server_is_down(tmp_path):
    run_deploy("init", "localhost", "a", "b", "--out", tmp_path)
    run_deploy("add", tmp_path / "server", "c", "site.devices=4")
    run_deploy("revoke", tmp_path / "server", "a")
    assert read_site_names(tmp_path) == ["b", "c"]
    assert SiteBundle(tmp_path / "sites" / "c").read().site["devices"] == 4
    with pytest.raises(InputError, match="the sites are: b, c"):
        run_deploy("revoke", tmp_path / "server", "a")
    with pytest.raises(InputError, match="not the server's bundle"):
        run_deploy("add", tmp_path / "sites" / "b", "d")
    with pytest.raises(fedora_flwr.RunFailed, match="the server is not running"):
        fedora_flwr.train(federation=tmp_path / "server", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_site_with_an_invalid_bundle_does_not_start(tmp_path):
    run_deploy("init", "localhost", "a", "--out", tmp_path)
    file = tmp_path / "sites" / "a" / "site.yaml"
    file.write_text(file.read_text().replace("devices:", "devises:"))
    with pytest.raises(InputError, match=r"site\.yaml: site\.devises: unknown key"):
        SiteRuntime(file.parent).check_settings()
    (file.parent / "node.key").unlink()
    with pytest.raises(InputError, match=r"node\.key is missing"):
        run_deploy("site", file.parent)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A described federation, trained in simulation and then deployed, with every message."""
    directory = tmp_path_factory.mktemp("described [1]")
    settings, description = (
        ["strategy.weighting=priority", "rounds=3"],
        write_description(directory),
    )
    grid = DeployedGrid(directory, config=description)
    grid.simulated = in_process.train(
        directory / "sim", *TINY, *settings, "sites=3", config=description
    )
    shutil.rmtree(directory / "data")  # each bundle has its own copies
    grid.traffic = []

    def record_traffic(name, request, message, reply):
        grid.traffic.append((message, reply))
        return reply

    grid.deployed = grid.train(*settings, tamper=record_traffic)
    return grid


def test_deployed_run_equals_the_simulation(trained):
    assert_same_policy(trained.deployed.path, trained.simulated.path)
    assert [name for name in NAMES if (trained.bundle(name) / "applications").exists()] == NAMES[:1]


def test_messages_hold_no_graph_transition_or_file_name(trained):
    model = read_policy(trained.deployed.path).model.merge_roles()
    private = ["door_camera", "warehouse", "capture", "uplink_mbps", str(trained.directory)]
    for message in (each for pair in trained.traffic for each in pair):
        text, groups = serialization.unpack_payload(message)
        assert set(message.content) == {*groups, "payload", "signature"}
        for name, array in (item for arrays in groups.values() for item in arrays.items()):
            assert array.shape == model[name].shape
        assert not [word for word in private if word in text]
    for _, reply in trained.traffic:
        report = json.loads(serialization.unpack_payload(reply)[0])
        assert not report["notes"] and len(serialization.unpack_payload(reply)[0]) < 20_000
        assert max(len(value) for value in report.values() if isinstance(value, list)) <= 1


def test_site_takes_no_path_and_no_hardware_from_the_server(trained, tmp_path):
    message, reply = next(pair for pair in trained.traffic if read_request(pair[0]).train)
    request, groups = read_request(message), serialization.unpack_payload(message)[1]
    request.directory = request.modules = str(tmp_path)
    request.sites[0]["site"]["devices"] = 1
    request.sites[0] |= {"workload": {"files": ["/absent"]}, "device": "cuda:7"}

    def send_request():
        return trained.send_signed(NAMES[0], serialization.pack_payload(request, groups))

    assert serialization.unpack_payload(send_request())[0] == serialization.unpack_payload(reply)[0]
    assert not list(tmp_path.iterdir())
    (tmp_path / "planted.py").write_text("def metrics(weights, model): return {}")
    request.sites[0]["hooks"] = "planted"
    assert serialization.unpack_failure(send_request())
    request.sites[0]["hooks"], request.run_id = None, "../../elsewhere"
    assert serialization.unpack_failure(send_request())


def test_site_stores_a_policy_with_its_settings_and_a_report(trained):
    state = trained.bundle("yard") / "state"
    assert_same_policy(state, trained.deployed.path)
    policy = fedora_flwr.load_policy(state / "policy.safetensors")
    assert (policy.settings.name, policy.settings.site.devices) == ("yard", 5)
    assert policy.plan(ROOT / "examples" / "site.yaml")["cost"] > 0
    results = json.loads((state / "report.json").read_text())["policies"]
    assert {"new", "initial", "greedy-tuned"} <= results.keys()
    assert results["new"] == trained.deployed.read_summary()["sites"]["yard"]["test"]
    assert not list(state.glob("replay/*"))


def test_fingerprint_depends_on_file_contents_and_not_on_paths(trained, tmp_path):
    moved = shutil.copytree(trained.bundle("cameras"), tmp_path / "moved")
    server_settings = read_request(trained.traffic[0][0]).sites[0]
    recorded = trained.deployed.read_summary()["sites"]["cameras"]["settings"]
    assert compute_fingerprint(SiteRuntime(moved).resolve_settings(server_settings)) == recorded
    with (moved / "traces" / "warehouse_walk.csv").open("a") as trace:
        trace.write("99,1,1,1\n")
    assert compute_fingerprint(SiteRuntime(moved).resolve_settings(server_settings)) != recorded


def test_history_is_a_path_of_the_site_and_part_of_its_fingerprint(tmp_path):
    bundle = DeployedGrid(tmp_path, ["a"]).bundle("a")
    server_settings = load_config().build_site_configs()[0].model_dump(mode="json")
    server_settings["workload"]["history"] = "/of/the/server"
    assert SiteRuntime(bundle).resolve_settings(server_settings).workload.history is None

    settings = SiteBundle(bundle).read().model_copy(update={"workload": {"history": "served"}})
    SiteBundle(bundle).write(settings)
    config, fingerprints = SiteRuntime(bundle).resolve_settings(server_settings), set()
    assert config.workload.history == str(bundle / "served")
    for content in ("one", "other"):
        (bundle / "served").write_text(content)
        fingerprints.add(compute_fingerprint(config))
    assert len(fingerprints) == 2


def test_version_1_bundles_still_train(tmp_path):
    grid = DeployedGrid(tmp_path, config=write_description(tmp_path))
    install_stored_server(grid.server)
    install_stored_sites(grid.bundle(""))
    shutil.copytree(ROOT / "tests" / "stored" / "run-v1", grid.bundle("yard") / "state")
    sites = grid.train("rounds=1").read_summary()["sites"]
    assert list(sites) == NAMES
    assert sites["yard"]["promotion"]["validation"].keys() == {"new", "current"}
