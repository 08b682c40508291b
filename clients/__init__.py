"""What runs at a site: policies, algorithms, problems and stored state."""

from clients.policies.geometric import install_import_hook

install_import_hook()  # for the GAT and for users' modules alike; it imports nothing yet
