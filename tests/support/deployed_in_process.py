"""Real bundles and the real server and client code, with a Grid in place of Flower's processes."""

import threading
import time
from types import SimpleNamespace
from unittest.mock import patch
from uuid import uuid4

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from flwr.app import Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fedora_flwr import client_app
from fedora_flwr.config.loading import load_config
from fedora_flwr.deployment import BUNDLE_KEY, site_socket
from fedora_flwr.deployment.authentication import build_transport
from fedora_flwr.deployment.bundles import ServerBundle
from fedora_flwr.deployment.enrolment import create_federation
from fedora_flwr.deployment.run_settings import resolve_deployed_run
from fedora_flwr.deployment.site_runtime import SiteService
from fedora_flwr.runs.preparation import RunArguments, prepare_directory
from fedora_flwr.server.trainer import Trainer
from strategies.protocol import Request
from strategies.transport import serialization
from strategies.transport.framing import join_frames, split_into_frames
from strategies.transport.signing import sign_reply, sign_request, verify_request

TINY = [
    *("rounds=3", "agent.gat.embedding=0", "agent.dqn_layers=[8]", "agent.td3_layers=[8]"),
    *("training.episodes=1", "training.updates=4", "training.batch=8", "training.replay=9000"),
    *("evaluation.episodes=4", "evaluation.validation_episodes=4", "evaluation.tuning_episodes=1"),
    *("evaluation.every=1", "wandb.mode=disabled", "federation.quorum=0.5"),
]


def read_request(message):
    return Request.model_validate_json(serialization.unpack_payload(message)[0])


class DeployedGrid:
    """`tamper(name, request, message, reply)` returns what arrives in answer to a request.

    That is a reply, a function that the pull calls to get one, a list of these, or None if the
    SuperLink refuses the request. A liveness probe is answered only by an online site whose reply
    `tamper` has replaced, so that no probe races with an intact reply or with the node listing.
    """

    def __init__(self, directory, names=(), config=None):
        TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
        self.run = SimpleNamespace(run_id=0)
        self.directory, self.server = directory, ServerBundle(directory / "bundles" / "server")
        if not self.server.path.exists():
            settings = load_config(config=config, overrides=[] if config else ["site.devices=3"])
            create_federation(directory / "bundles", "localhost", 8443, None, names, settings)
        self.offline, self.tamper, self.replies, self.lines = set(), None, {}, []
        self.last_request_ids = {}  # by site
        self.tampered_sites = set()  # those whose last reply was replaced
        self.services = {}  # by site: what its resident process would hold
        self.poller_threads = {}  # by message id
        self.blocking_ids = {}  # by probe id: the request that its site answers first
        self.node_names = []  # a node's id is its index, plus 100

    def bundle(self, name):
        return self.directory / "bundles" / "sites" / name

    def train(self, *settings, out="run", resume=False, tamper=None, file=None):
        self.tamper, output_directory = tamper, self.directory / out
        self.run.run_id += 1
        settings = [*TINY, "federation.join_timeout_s=0.01", *settings]
        arguments = RunArguments(None, file, settings, output_directory, resume)
        config = resolve_deployed_run(self.server.read().sites, arguments)
        directory = prepare_directory(config, output_directory, resume, simulated=False)
        transport = build_transport(self, self.server)
        transport.poll_interval_s = 0.01
        Trainer(transport, directory, self.lines.append, time.time()).run()
        return directory

    def get_nodes(self):
        enrolled = [site.name for site in self.server.read().sites]
        self.node_names += [name for name in enrolled if name not in self.node_names]
        return [
            SimpleNamespace(node_id=100 + self.node_names.index(name), name=name)
            for name in enrolled
            if name not in self.offline
        ]

    def get_node_ids(self):
        return [node.node_id for node in self.get_nodes()]

    def push_messages(self, messages):
        ids = []
        for message in messages:
            message.metadata.__dict__["_message_id"] = message_id = str(uuid4())
            name = self.node_names[message.metadata.dst_node_id - 100]
            message.content = join_frames(message.content)
            if "payload" in message.content:
                self.last_request_ids[name] = message_id
                reply = self._answer_request(name, message)
            else:
                self.blocking_ids[message_id] = self.last_request_ids[name]
                is_answered = name in self.tampered_sites - self.offline
                reply = self.deliver_message(name, message) if is_answered else []
            self.replies[message_id] = reply if isinstance(reply, list) else [reply]
            ids.append("" if reply is None else message_id)
        return ids

    def _answer_request(self, name, message):
        reply = original = self.deliver_message(name, message)
        if self.tamper:
            reply = self.tamper(name, read_request(message), message, original)
        self.tampered_sites -= {name}
        self.tampered_sites |= set() if reply is original else {name}
        return reply

    def wait_for_accepted_reply(self, name):
        """Block until the server's thread that polls for the site's last reply has ended."""
        while not (thread := self.poller_threads.get(self.last_request_ids[name])):
            time.sleep(0.01)
        thread.join()

    def send_signed(self, name, content):
        """The reply of a site to `content`, which the server signs as part of a new Flower run."""
        self.run.run_id += 1
        return self.deliver_message(name, self.build_signed_message(name, content))

    def build_signed_message(self, name, content, sequence_number=1):
        transport = build_transport(self, self.server)
        site_key = transport.read_site_keys()[name]
        sign_request(content, transport.credentials, site_key, self.run.run_id, sequence_number)
        return Message(content, 100, "train")

    def build_signed_reply(self, name, message, content, signer=None):
        """A reply to the site's `message` that holds `content`, by default with its signature."""
        site_key, signer_key = (
            load_ssh_private_key((self.bundle(each) / "node.key").read_bytes(), None)
            for each in (name, signer or name)
        )
        ca_certificate = x509.load_pem_x509_certificate(self.server.ca_certificate.read_bytes())
        request = verify_request(
            message.content, ca_certificate, site_key.public_key(), self.run.run_id
        )
        sign_reply(content, signer_key, request.digest)
        return Message(content, reply_to=message)

    def deliver_message(self, name, message):
        context = Context(
            self.run.run_id, 1, {BUNDLE_KEY: str(self.bundle(name))}, RecordDict(), {}
        )
        service = self.services.setdefault(name, SiteService(self.bundle(name)))
        with patch.object(site_socket, "forward_request", lambda _, c: service.answer_request(c)):
            return client_app.app(message, context)

    def pull_messages(self, ids):
        """One reply a call, as if they arrived one after another."""
        (message_id,) = ids
        self.poller_threads[message_id] = threading.current_thread()
        if not self.replies[message_id] or self.replies.get(self.blocking_ids.get(message_id)):
            return []
        reply = self.replies[message_id].pop(0)
        reply = reply() if callable(reply) else reply
        if reply.has_error():
            return [reply]
        return [Message(metadata=reply.metadata, content=split_into_frames(reply.content))]
