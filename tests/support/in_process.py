"""The real ServerApp logic and ClientApp without Ray: a Grid that calls the app directly."""

import time
from uuid import uuid4

from flwr.app import Context, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fedora_flwr import client_app
from fedora_flwr.config.loading import load_config
from fedora_flwr.config.plugins import use_modules
from fedora_flwr.installation import compute_code_hash
from fedora_flwr.runs.preparation import prepare_directory
from fedora_flwr.server.trainer import Trainer
from strategies.transport.simulation import SimulationTransport

FIRST_NODE = 100


class InProcessGrid:
    """`tamper(site, message, reply)` may change a reply, lose it by returning None, or raise."""

    def __init__(self, sites, tamper=None):
        TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
        self.sites, self.tamper, self.replies = sites, tamper, {}
        self.states = [RecordDict() for _ in range(sites)]

    def get_node_ids(self):
        return [FIRST_NODE + site for site in range(self.sites)]

    def push_messages(self, messages):
        ids = []
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(uuid4())
            site = message.metadata.dst_node_id - FIRST_NODE
            node_config = {"partition-id": site, "num-partitions": self.sites}
            context = Context(1, FIRST_NODE + site, node_config, self.states[site], {})
            reply = client_app.app(message, context)
            reply = self.tamper(site, message, reply) if self.tamper else reply
            if reply is not None:
                self.replies[message.metadata.message_id] = reply
                ids.append(message.metadata.message_id)
        return ids

    def pull_messages(self, ids):
        # Newest first: nothing may depend on the order of arrival.
        return [self.replies.pop(each) for each in reversed(list(self.replies)) if each in ids]


def run_trainer(directory, tamper=None, log=lambda line: None):
    """Train, or resume, a prepared run directory."""
    grid = InProcessGrid(directory.read_config().sites, tamper)
    with use_modules(directory.modules):
        Trainer(SimulationTransport(grid, compute_code_hash()), directory, log, time.time()).run()
    return directory


def train(output_directory, *overrides, preset="smoke", config=None, **options):
    settings = load_config(preset, config, ["wandb.mode=disabled", *overrides])
    return run_trainer(prepare_directory(settings, output_directory, resume=False), **options)
