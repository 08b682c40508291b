"""One site that trains on its own model, with no server: far cheaper than a whole run."""

from dataclasses import replace

from tiny_runs import TINY

from clients.seeding import RngStream
from clients.site import Site
from fedora_flwr.config.loading import load_config
from fedora_flwr.server.initialization import build_initial_model
from strategies.protocol import Request, RequestArrays


class SingleSite:
    def __init__(self, directory, *overrides):
        settings = [*TINY, "sites=1", "agent.gat.epochs=0", "agent.gat.graphs=4", *overrides]
        self.config = load_config("smoke", None, settings)
        self.site = Site(self.config.build_site_configs(), directory)
        self.initial = self.model = build_initial_model(self.config, self.site.problem.spec)

    def request_round(self, round_index=1, mu=0.0, corrections=None):
        """Return the upload and the reply, and leave `model` as it is."""
        request = Request(kind="round", run_id="a", sites=[], round=round_index, train=True, mu=mu)
        return self.site.handle_request(
            request, RequestArrays(self.model, corrections=corrections or {})
        )

    def train(self):
        """Run all the rounds, and return the last reply."""
        for round_index in range(1, self.config.rounds + 1):
            upload, reply = self.request_round(round_index)
            self.model = replace(upload.model, frozen=self.model.frozen)
        return reply

    def evaluate(self):
        return self.site.evaluate_model(self.model, RngStream.TEST)[0]
