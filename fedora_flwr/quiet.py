"""Settings that keep Flower, Ray and W&B off the network.

`python -m fedora_flwr.quiet` prints them for a shell; `make setup` adds that to `activate`.
"""

import os
import site
from pathlib import Path

OFFLINE_ENVIRONMENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    # A head made by `ray start` reports even that it does not report, unless this is no URL.
    "RAY_USAGE_STATS_REPORT_URL": "none",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds Ray to 127.0.0.1, on Linux too
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or Ray uploads the working directory under `uv run`
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # or Ray would hide the GPU from device=auto
    "WANDB_MODE": "offline",  # the setting wandb.mode overrides this
    "WANDB_ERROR_REPORTING": "false",
}
# Without this file in HOME, Ray asks the cloud providers' metadata addresses where it runs.
RAY_BOOTSTRAP = "ray_bootstrap_config.yaml"


def build_offline_environment(home: Path) -> dict[str, str]:
    """This process's environment, made offline, with `home` as a private HOME and FLWR_HOME."""
    (home / RAY_BOOTSTRAP).write_text("{}\n")
    real_home = Path.home()
    real_home_paths = {
        "XDG_CACHE_HOME": str(real_home / ".cache"),
        "XDG_CONFIG_HOME": str(real_home / ".config"),
        "XDG_DATA_HOME": str(real_home / ".local" / "share"),
        "WANDB_CONFIG_DIR": str(real_home / ".config" / "wandb"),
        "NETRC": str(real_home / ".netrc"),
        "PYTHONUSERBASE": site.getuserbase(),
    }
    no_proxy = ",".join(filter(None, ["127.0.0.1,localhost", os.environ.get("no_proxy")]))
    private = {"HOME": str(home), "FLWR_HOME": str(home / "flwr"), "no_proxy": no_proxy}
    return real_home_paths | dict(os.environ) | OFFLINE_ENVIRONMENT | private


if __name__ == "__main__":
    print("# fedora-flwr: keep Flower, Ray and W&B off the network")
    for name, value in OFFLINE_ENVIRONMENT.items():
        print(f"export {name}={value}")
    print(f'[ -e "$HOME/{RAY_BOOTSTRAP}" ] || echo "{{}}" > "$HOME/{RAY_BOOTSTRAP}"')
