"""Creates a federation's bundles, and adds and revokes its sites."""

import ipaddress
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from clients.problems.base import make_problem
from envs.common.errors import InputError, add_error_context
from envs.common.fields import validate_model
from envs.offloading.workloads.generator import FAMILIES
from envs.readers import list_application_files
from envs.readers.finding import find_files
from fedora_flwr.config.loading import load_config
from fedora_flwr.config.plugins import copy_modules, use_local_modules
from fedora_flwr.config.schema import Config
from fedora_flwr.deployment import keys
from fedora_flwr.deployment.bundles import (
    EnrolledSite,
    ServerBundle,
    ServerFile,
    SiteBundle,
    SiteFile,
    hold_lock,
)
from fedora_flwr.deployment.control import connect_to_superlink
from fedora_flwr.deployment.rendering import render_template
from fedora_flwr.deployment.run_settings import find_site_entry
from fedora_flwr.deployment.site_runtime import LOCAL_SECTIONS, OBJECTIVE_KEYS


def create_federation(
    output_directory: Path,
    host: str,
    port: int,
    listen: str | None,
    names: Sequence[str],
    config: Config,
) -> list[str]:
    """Write server/ and sites/NAME/, all or nothing. Returns the sites' names."""
    if not names and not config.per_site:
        raise InputError("name the sites, or give a --config that describes them in `per_site`")
    names = list(names) or [site.name for site in config.build_site_configs()]
    server = validate_model(
        ServerFile, {"host": host, "port": port, "listen": listen or _choose_listen_address(host)}
    )
    with _stage_directory(output_directory) as directory:
        bundle = ServerBundle(directory / "server")
        _write_common_files(bundle.path, "server", keys.create_server_credentials(server.host))
        for name in names:
            server = _enrol_site(
                server, name, config, directory / "sites" / name, bundle.ca_certificate
            )
        bundle.write(server)
    return names


def add_site(bundle: ServerBundle, name: str, output_directory: Path, config: Config) -> None:
    with _edit_sites(bundle):
        _refuse_duplicate_name(bundle.read(), name)
        with _stage_directory(output_directory) as directory:
            server = _enrol_site(bundle.read(), name, config, directory, bundle.ca_certificate)
        bundle.write(server)


def revoke_site(bundle: ServerBundle, name: str) -> None:
    with _edit_sites(bundle):
        server = bundle.read()
        others = [site for site in server.sites if site.name != name]
        if others == server.sites:
            names = ", ".join(site.name for site in others) or "none"
            raise InputError(f"there is no site {name!r}; the sites are: {names}")
        bundle.write(server.model_copy(update={"sites": others}))


def _enrol_site(
    server: ServerFile, name: str, config: Config, directory: Path, ca_certificate: Path
) -> ServerFile:
    """Write a site's bundle, and return the server's file with that site in it."""
    _refuse_duplicate_name(server, name)
    index = len(server.sites)
    entry = find_site_entry(config, name, index)
    if entry is None and config.per_site:
        raise InputError(f"`per_site` describes no site called {name!r}")
    single_site = config.model_copy(update={"sites": 1, "per_site": [entry] if entry else []})
    (settings,) = single_site.build_site_configs()
    if settings.workload.history:
        raise InputError(
            f"{name}: workload.history stays on the site's machine, so set it in its site.yaml"
        )
    with add_error_context(name), use_local_modules(config):
        make_problem([settings])  # reports a bad file here, not on the site's machine

    private_key, public_key = keys.create_node_key()
    _write_common_files(
        directory, "site", {"ca.crt": ca_certificate.read_bytes(), "node.key": private_key}
    )
    local = settings.model_dump(mode="json", include={*LOCAL_SECTIONS, "device"})
    defaults = load_config().site
    for key in set(OBJECTIVE_KEYS) - set(entry.site if entry else ()):
        if local["site"].get(key) == getattr(defaults, key):
            del local["site"][key]  # so that it follows each run
    local["workload"]["family"] = local["workload"]["family"] or FAMILIES[index % len(FAMILIES)]
    workload, trace = local["workload"], local["channel"]["trace"]
    applications = list_application_files(workload["files"])
    workload["files"] = _copy_files(applications, directory, "applications")
    if trace:
        trace["files"] = _copy_files(find_files(trace["files"]), directory, "traces")
    if mobility := local["channel"].get("mobility"):
        mobility["files"] = _copy_files(find_files(mobility["files"]), directory, "positions")
    copy_modules(config, directory / "modules")
    local |= {"env": entry.env} if entry else {}
    SiteBundle(directory).write(SiteFile(name=name, host=server.host, port=server.port, **local))

    server_fields = entry.model_dump(include={"priority", "training"}) if entry else {}
    enrolled = EnrolledSite(name=name, public_key=public_key, **server_fields)
    return server.model_copy(update={"sites": [*server.sites, enrolled]})


def _refuse_duplicate_name(server: ServerFile, name: str) -> None:
    validate_model(EnrolledSite, {"name": name, "public_key": ""})
    if any(site.name.casefold() == name.casefold() for site in server.sites):
        raise InputError(f"there is already a site called {name!r}")


def _copy_files(paths: Sequence[Path], bundle: Path, kind: str) -> list[str]:
    """Directories are kept, since the order of the files decides which episodes are drawn."""
    files = [Path(os.path.normpath(file)) for file in paths]
    root = os.path.commonpath([file.parent for file in files]) if files else ""
    copies = [kind / file.relative_to(root) for file in files]
    for file, copy in zip(files, copies, strict=True):
        (bundle / copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, bundle / copy)
    return list(map(str, copies))


def _write_common_files(directory: Path, role: str, credentials: dict[str, bytes]) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    files = credentials | {
        "start": render_template("start", role=role),
        f"fedora-flwr-{role}.service": render_template("systemd.service", role=role),
        "compose.yaml": render_template("compose.yaml", role=role),
    }
    for name, content in files.items():
        mode = 0o600 if name.endswith(".key") else 0o755 if name == "start" else 0o644
        (directory / name).touch(mode, exist_ok=False)
        (directory / name).write_bytes(content)


def _choose_listen_address(host: str) -> str:
    """A federation on loopback stays there."""
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        return "0.0.0.0"
    return str(address) if address.is_loopback else {4: "0.0.0.0", 6: "::"}[address.version]


@contextmanager
def _stage_directory(output_directory: Path) -> Iterator[Path]:
    """A private directory that becomes `output_directory`, so keys are never overwritten."""
    output_directory = output_directory.expanduser().resolve()
    if output_directory.exists() and not (
        output_directory.is_dir() and not any(output_directory.iterdir())
    ):
        raise InputError(f"{output_directory} is not empty; choose another directory with --out")
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{output_directory.name}.", dir=output_directory.parent
    ) as temporary_directory:
        directory = Path(temporary_directory) / "new"
        directory.mkdir(mode=0o700)
        yield directory
        directory.replace(output_directory)


@contextmanager
def _edit_sites(bundle: ServerBundle) -> Iterator[None]:
    """server.yaml is the record. A server that is down applies the change when it next starts."""
    bundle.read()
    with hold_lock(bundle.sites_lock):
        yield
        if bundle.is_running:
            with connect_to_superlink(bundle) as control:
                control.synchronize_nodes(bundle.read().sites)
