"""The SuperLink's Control API, which only the server's own Unix user can reach."""

import hashlib
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import httpx
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import Status
from flwr.common.serde import user_config_to_proto
from flwr.proto import control_pb2 as requests
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.constant import NodeStatus
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.error import FlowerError

from fedora_flwr.deployment.bundles import EnrolledSite, ServerBundle, hold_lock
from fedora_flwr.errors import RunFailed
from fedora_flwr.runtime.job import Job

# Flower raises its own class for an error that the SuperLink describes.
CONTROL_ERRORS = (httpx.HTTPError, FlowerError)
# An app with no code of its own: it names the installed package, so nothing is copied or built.
STUB_APP = b"""\
[project]
name = "fedora-flwr"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "fedora-flwr"

[tool.flwr.app.components]
serverapp = "fedora_flwr.server_app:app"
clientapp = "fedora_flwr.client_app:app"

[tool.flwr.app.config]
job = ""
"""


class ControlClient:
    def __init__(self, client: ControlHttpClient) -> None:
        self.client = client

    def list_nodes(self) -> dict[str, NodeInfo]:
        """The nodes that may connect, by public key."""
        nodes = self.client.ListNodes(requests.ListNodesRequest()).nodes_info
        registered = [node for node in nodes if node.status != NodeStatus.UNREGISTERED]
        return {node.public_key.decode(): node for node in registered}

    def synchronize_nodes(self, sites: Sequence[EnrolledSite]) -> None:
        """Register exactly the keys of `sites`."""
        nodes, names = self.list_nodes(), {site.public_key: site.name for site in sites}
        for key in nodes.keys() - names.keys():
            self.client.UnregisterNode(requests.UnregisterNodeRequest(node_id=nodes[key].node_id))
        for key in names.keys() - nodes.keys():
            request = requests.RegisterNodeRequest(public_key=key.encode(), name=names[key])
            self.client.RegisterNode(request)

    def start_run(self, job: Job) -> int:
        app, _ = build_fab_from_files({"pyproject.toml": STUB_APP})
        request = requests.StartRunRequest(
            fab=Fab(hash_str=hashlib.sha256(app).hexdigest(), content=app),
            override_config=user_config_to_proto({"job": str(job.directory)}),
        )
        return self.client.StartRun(request).run_id

    def list_unfinished_runs(self) -> list[int]:
        runs = self.client.ListRuns(requests.ListRunsRequest()).run_dict
        return [run_id for run_id, run in runs.items() if run.status.status != Status.FINISHED]

    def stop_runs(self) -> None:
        for run_id in self.list_unfinished_runs():
            try:
                self.client.StopRun(requests.StopRunRequest(run_id=run_id))
            except CONTROL_ERRORS:
                if run_id in self.list_unfinished_runs():  # else it has just ended by itself
                    raise


@contextmanager
def connect_to_superlink(bundle: ServerBundle) -> Iterator[ControlClient]:
    if not bundle.is_running:
        raise RunFailed(f"the server is not running; start it with {bundle.path / 'start'}")
    link = tomllib.loads(bundle.connection_file.read_text(encoding="utf-8"))["superlink"]["own"]
    ca_certificate = bundle.ca_certificate.read_bytes()
    try:
        with ControlHttpClient.from_server_address(
            link["address"], False, ca_certificate, []
        ) as client:
            yield ControlClient(client)
    except FlowerError as error:
        raise RunFailed(f"the server refused a request ({error})") from None
    except httpx.HTTPError as error:
        raise RunFailed(f"the server does not answer ({error})") from None


def get_site_states(bundle: ServerBundle) -> list[dict[str, str]]:
    """Each site's `status`: online, offline or never connected, and `since` when, in UTC."""
    sites = bundle.read().sites
    with hold_lock(bundle.sites_lock), connect_to_superlink(bundle) as control:
        nodes = control.list_nodes()
    states = []
    for site in sites:
        node = nodes.get(site.public_key, NodeInfo())
        since = {"online": node.last_activated_at, "offline": node.last_deactivated_at}
        status = node.status if node.status in since else "never connected"
        states.append({"site": site.name, "status": status, "since": since.get(status, "")[:19]})
    return states
