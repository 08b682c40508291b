"""The Flower `NumPyClient` of a site."""

import json

import torch
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from clients.site import Site
from strategies.protocol import ArrayGroups, Reply, ReplyArrays, Request, RequestArrays

type Config = dict[str, Scalar]


def flatten_groups(groups: ArrayGroups) -> tuple[NDArrays, str]:
    """Return the arrays as the list that a NumPyClient takes, and their roles and names as JSON."""
    names = [(role, name) for role, arrays in groups.items() for name in arrays]
    return [groups[role][name] for role, name in names], json.dumps(names)


def restore_groups(values: NDArrays, names: Scalar) -> ArrayGroups:
    groups: ArrayGroups = {}
    for (role, name), array in zip(json.loads(str(names)), values, strict=True):
        groups.setdefault(role, {})[name] = array
    return groups


class SiteClient(NumPyClient):
    """`config` holds the `request` and the arrays' `names`; the metrics hold the `reply`."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def fit(self, parameters: NDArrays, config: Config) -> tuple[NDArrays, int, Config]:
        with self.site.store.acquire_lock():
            arrays, reply = self._handle_request(parameters, config)
        values, names = flatten_groups(arrays.to_groups())
        return values, reply.transitions, {"names": names, "reply": reply.model_dump_json()}

    def evaluate(self, parameters: NDArrays, config: Config) -> tuple[float, int, Config]:
        """The loss is the cost, or minus the return."""
        _, reply = self._handle_request(parameters, config)
        first = reply.scores[0] if reply.scores else {}
        loss = first.get("cost", -first.get("return", 0.0))
        return loss, int(first.get("episodes", 0)), {"reply": reply.model_dump_json()}

    def _handle_request(self, parameters: NDArrays, config: Config) -> tuple[ReplyArrays, Reply]:
        request = Request.model_validate_json(str(config["request"]))
        arrays = RequestArrays.from_groups(restore_groups(parameters, config["names"]))
        return self.site.handle_request(request, arrays)


def call_client(site: Site, request: Request, arrays: RequestArrays) -> tuple[ReplyArrays, Reply]:
    """Pass a typed request through the site's NumPyClient."""
    torch.set_num_threads(1)  # small networks gain nothing from more, and results stay the same
    client, (values, names) = SiteClient(site), flatten_groups(arrays.to_groups())
    config: Config = {"request": request.model_dump_json(), "names": names}
    if request.train:
        values, _, metrics = client.fit(values, config)
        result = ReplyArrays.from_groups(restore_groups(values, metrics["names"]))
    else:
        result, metrics = ReplyArrays(), client.evaluate(values, config)[2]
    reply = Reply.model_validate_json(str(metrics["reply"]))
    if request.evaluate_baselines:
        preparation = request.model_copy(update={"kind": "prepare"})
        reply.baselines = site.handle_request(preparation, RequestArrays())[1].baselines
    return result, reply
