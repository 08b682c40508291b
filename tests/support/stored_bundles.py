"""Bundles as the release with Flower 1.42 left them, with private keys made by the test."""

import shutil
import sqlite3
from contextlib import closing

from fedora_flwr.deployment.bundles import ServerBundle
from fedora_flwr.installation import ROOT

STORED = ROOT / "tests" / "stored" / "bundles-v1"


def install_stored_server(bundle):
    """Give a new bundle of the described sites the release's server.yaml and database."""
    new, stored = bundle.read(), ServerBundle(STORED / "server").read()
    text = (STORED / "server" / "server.yaml").read_text()
    text = text.replace(f"port: {stored.port}", f"port: {new.port}")
    bundle.state.mkdir(mode=0o700, exist_ok=True)
    with closing(sqlite3.connect(bundle.state / "superlink.db")) as database, database:
        database.executescript((STORED / "server" / "superlink.sql").read_text())
        for old, site in zip(stored.sites, new.sites, strict=True):
            keys = (site.public_key, old.public_key)
            update = "UPDATE node SET public_key = ? WHERE public_key = ?"
            assert database.execute(update, [key.encode() for key in keys]).rowcount == 1
            new_key, old_key = (key.replace("\n", "\\n") for key in keys)
            text = text.replace(old_key, new_key)
    bundle.file.write_text(text)


def install_stored_sites(directory):
    shutil.copytree(STORED / "sites", directory, dirs_exist_ok=True)


def read_node_ids(bundle):
    """By site name."""
    with closing(sqlite3.connect(bundle.state / "superlink.db")) as database:
        rows = database.execute("SELECT name, node_id FROM node WHERE status != 'unregistered'")
        return {name: node_id % 2**64 for name, node_id in rows}
