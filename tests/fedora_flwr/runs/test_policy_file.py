"""The policy file: its checksum, its feature names, and what reading it imports."""

import json
import os
import struct
import subprocess
import sys

import pytest

import fedora_flwr
from clients.storage.files import read_arrays, write_arrays
from fedora_flwr import InputError
from fedora_flwr.installation import ROOT
from fedora_flwr.runs.policy_file import read_policy, write_policy

NOBODY = 65534


@pytest.fixture
def path(smoke_run, tmp_path):
    return smoke_run.policy_file.copy_into(tmp_path)


def test_read_policy_refuses_changed_weights_and_changed_settings(path):
    data = path.read_bytes()
    zeroed = data[:-8192] + bytes(4096) + data[-4096:]
    for damaged in (zeroed, data.replace(b'min_share\\": 0.1', b'min_share\\": 0.2')):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="do not match its checksum"):
            read_policy(path)


@pytest.mark.parametrize("dtype", ["F8_E4M3", "F8_E5M2", "BF16"])
def test_read_policy_refuses_a_dtype_that_numpy_lacks(dtype, path):
    tensor = {"dtype": dtype, "shape": [1 if dtype == "BF16" else 2], "data_offsets": [0, 2]}
    metadata = {"fedora_flwr": json.dumps({"kind": "policy", "version": 1})}
    header = json.dumps({"__metadata__": metadata, "weight": tensor}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(2))
    with pytest.raises(InputError, match="damaged"):
        read_policy(path)


@pytest.mark.parametrize("locked", ["file", "directory"])
def test_unreadable_policy_is_not_reported_as_missing(locked, path):
    loaders, user_id = (fedora_flwr.load_policy, fedora_flwr.evaluate), os.geteuid()
    (path if locked == "file" else path.parent).chmod(0)
    os.seteuid(user_id or NOBODY)  # root may read any file
    try:
        for source in (path, path.parent):
            for load in loaders:
                with pytest.raises(InputError, match="cannot be read: Permission denied"):
                    load(source)
    finally:
        os.seteuid(user_id)
        path.parent.chmod(0o700)


def test_policy_with_other_features_is_refused_by_name(path):
    policy = read_policy(path)
    first, second, *others = policy.network_spec.feature_names
    spec = policy.network_spec._replace(feature_names=(first, "retired", *others))
    write_policy(path, policy._replace(network_spec=spec))
    for load in (fedora_flwr.load_policy, fedora_flwr.evaluate):
        with pytest.raises(InputError, match=f"reads retired in place of {second}"):
            load(path)


@pytest.mark.parametrize("key", ["kind", "network"])
def test_stored_class_name_is_checked_before_it_is_called(key, path):
    arrays, header = read_arrays(path, "policy")
    header["config"]["agent"][key] = "builtins:print"
    write_arrays(path, "policy", arrays, header)
    assert getattr(read_policy(path).config.agent, key) == "builtins:print"
    with pytest.raises(InputError, match="must subclass"):
        fedora_flwr.load_policy(path)


def test_builtin_policy_plans_without_torch(smoke_run):
    script = (
        "import sys, fedora_flwr; fedora_flwr.load_policy(sys.argv[1]).plan(sys.argv[2]); "
        "print(*(name for name in ('torch', 'flwr', 'wandb') if name in sys.modules))"
    )
    command = [sys.executable, "-c", script, smoke_run.path, ROOT / "examples/site.yaml"]
    assert read_policy(smoke_run.path).config.agent.gat.embedding
    assert subprocess.check_output(command, text=True).strip() == ""
