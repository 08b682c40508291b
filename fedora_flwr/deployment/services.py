"""The long-running commands: the server's proxy and SuperLink, and a site's two processes."""

import json
import multiprocessing
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NoReturn

from clients.storage.files import write_atomically
from envs.common.errors import InputError
from fedora_flwr.deployment import FLEET_ROUTES
from fedora_flwr.deployment.bundles import (
    ServerBundle,
    ServerFile,
    SiteBundle,
    format_address,
    hold_lock,
)
from fedora_flwr.deployment.peer_guard import require_peer_uids
from fedora_flwr.deployment.rendering import render_template
from fedora_flwr.errors import RunFailed
from fedora_flwr.runtime.job import Log
from fedora_flwr.runtime.processes import (
    build_flower_environment,
    find_free_port,
    run_supervised,
    wait_until_listening,
)

GRACE_S = 10.0  # for a SuperNode to deactivate itself, so that it can reconnect at once
RETRY_INTERVAL_S = 5.0
RESTART_DELAY_S = 1.0  # of the resident process
MIN_SESSION_S = 60.0  # a SuperNode that has run for this long was not refused
# The SuperLink refuses a site for 20 s after it was killed, because it still counts as online.
ADMISSION_TIMEOUT_S = 150.0


def run_server(bundle: ServerBundle, log: Log) -> NoReturn:
    # Imported here, since a site's process does not need Flower in memory.
    from fedora_flwr.deployment.control import connect_to_superlink

    bundle.read()
    _require_files(bundle.ca_certificate, bundle.certificate, bundle.key)
    require_peer_uids()
    nginx = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
    if nginx is None:
        raise RunFailed("nginx is not installed; on Debian or Ubuntu: apt install nginx-light")
    with ExitStack() as stack:
        with hold_lock(bundle.sites_lock):
            stack.enter_context(hold_lock(bundle.running_lock, "this server is running already"))
            server, port = bundle.read(), find_free_port()
            environment = build_flower_environment(bundle.state)
            _write_configuration(bundle, server, port)
            command = [
                *_build_module_command("superlink"),
                *("--host", "127.0.0.1", "--port", str(port)),
                *("--ssl-ca-certfile", str(bundle.ca_certificate), "--enable-supernode-auth"),
                *("--ssl-certfile", str(bundle.certificate)),
                *("--ssl-keyfile", str(bundle.key)),
                *("--database", "superlink.db", "--disable-runtime-dependency-installation"),
            ]
            link = stack.enter_context(run_supervised(command, bundle.state, environment))
            if not wait_until_listening(port, link):
                raise RunFailed("Flower's SuperLink did not start; the reason is above")
            # Before any site can connect, so a key revoked while the server was down never works.
            with connect_to_superlink(bundle) as control:
                control.synchronize_nodes(server.sites)
                control.stop_runs()
        command = [nginx, "-e", "stderr", "-p", "./", "-c", "nginx.conf"]
        proxy = stack.enter_context(run_supervised(command, bundle.state, environment))
        # nginx writes this file once it has its port, which another program might be holding.
        while proxy.poll() is None and not (bundle.state / "nginx.pid").exists():
            time.sleep(0.1)
        if proxy.poll() is None:
            log(f"Ready: sites connect to {format_address(server.host, server.port)}")
        while link.poll() is None and proxy.poll() is None:
            time.sleep(0.5)
        stopped = "nginx" if link.poll() is None else "Flower's SuperLink"
        raise RunFailed(f"{stopped} has stopped; the reason is above")


def _write_configuration(bundle: ServerBundle, server: ServerFile, link_port: int) -> None:
    listen = format_address(server.listen, server.port)
    proxy = render_template("nginx.conf", listen=listen, link_port=link_port, routes=FLEET_ROUTES)
    write_atomically(bundle.state / "nginx.conf", proxy)
    (bundle.state / "nginx.pid").unlink(missing_ok=True)
    bundle.connection_file.parent.mkdir(exist_ok=True)
    connection = (
        f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{link_port}"\n'
        f"root-certificates = {json.dumps(str(bundle.ca_certificate), ensure_ascii=False)}\n"
    )
    write_atomically(bundle.connection_file, connection.encode())


def run_site(bundle: SiteBundle, log: Log) -> NoReturn:
    """A SuperNode waits for an absent server by itself, but ends if it is refused."""
    site = bundle.read()
    _require_files(bundle.ca_certificate, bundle.key)
    state, server = bundle.resolve_path(site.state), format_address(site.host, site.port)
    # In a child, so that the simulator does not stay in memory. A fork server would stay, too.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as checker:
        checker.submit(_check_site, bundle.path).result()
    with ExitStack() as stack:
        stack.enter_context(hold_lock(state / "running.lock", "this site is running already"))
        environment, last_admitted = build_flower_environment(state), time.monotonic()
        stack.enter_context(_keep_resident_process(bundle, environment, log))
        while time.monotonic() < last_admitted + ADMISSION_TIMEOUT_S:
            log(f"{site.name} connects to {server}")
            command, start_time = [*_build_module_command("node"), "."], time.monotonic()
            with run_supervised(command, bundle.path, environment, grace_s=GRACE_S) as node:
                node.wait()
            if time.monotonic() > start_time + MIN_SESSION_S:
                last_admitted = time.monotonic()
            log(f"The connection was refused or has ended. Trying again in {RETRY_INTERVAL_S:g} s.")
            time.sleep(RETRY_INTERVAL_S)
    raise RunFailed(
        f"{server} does not admit {site.name}. Its key may be revoked or in use on another "
        "machine, or this machine's clock may be wrong"
    )


@contextmanager
def _keep_resident_process(
    bundle: SiteBundle, environment: dict[str, str], log: Log
) -> Iterator[None]:
    """Run the site's resident process for the duration of the context; restart it if it ends."""
    command, stop_event = [*_build_module_command("resident"), "."], threading.Event()

    def supervise_process() -> None:
        while not stop_event.is_set():
            with run_supervised(command, bundle.path, environment) as process:
                while process.poll() is None:
                    if stop_event.wait(0.2):
                        return
            log("warning: the site process has ended; restarting it")
            stop_event.wait(RESTART_DELAY_S)

    thread = threading.Thread(target=supervise_process)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _build_module_command(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", f"{__package__}.{module}"]


def _require_files(*files: Path) -> None:
    for file in files:
        if not os.access(file, os.R_OK):
            raise InputError(f"{file} is missing, or this user cannot read it")


def _check_site(bundle: Path) -> None:
    from fedora_flwr.deployment.site_runtime import SiteRuntime

    SiteRuntime(bundle).check_settings()
