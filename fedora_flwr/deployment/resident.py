"""A site's resident process. It keeps torch and the simulator loaded from round to round.

Usage: python -m fedora_flwr.deployment.resident BUNDLE

It caches what it reads, and writes all that a later round needs to disk, so it can be killed.
"""

import sys
from importlib import import_module

from fedora_flwr.deployment.bundles import SiteBundle
from fedora_flwr.deployment.site_socket import create_listener, serve_requests


def run_resident_process(bundle: SiteBundle) -> None:
    listener = create_listener(bundle.read_state_directory())  # requests queue during the imports
    import_module("clients.numpy_client")
    from fedora_flwr.deployment.site_runtime import SiteService

    serve_requests(listener, SiteService(bundle.path).answer_request)


if __name__ == "__main__":
    run_resident_process(SiteBundle(sys.argv[1]))
