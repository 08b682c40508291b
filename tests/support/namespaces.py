"""Hosts in network namespaces on one bridge. Nothing connects them to the machine's own network."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from uuid import uuid4

import pytest

SEARCH_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
IP, NFT = (shutil.which(name, path=SEARCH_PATH) for name in ("ip", "nft"))
GATEWAY, FIRST_HOST = "10.0.0.1", 5
needs_namespaces = pytest.mark.skipif(
    os.geteuid() != 0 or not (IP and NFT),
    reason="network namespaces need root, iproute2 and nftables",
)


def run_ip(*arguments):
    return subprocess.run([IP, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


class Network:
    """A context manager. The hosts get the addresses 10.0.0.5, 10.0.0.6 and so on."""

    def __init__(self, *hosts):
        self.prefix, self.namespaces = f"fedora-flwr-{uuid4().hex[:8]}", []
        self.addresses = {host: f"10.0.0.{FIRST_HOST + index}" for index, host in enumerate(hosts)}

    def __enter__(self):
        try:
            switch = self._add_namespace("switch")
            run_ip("-n", switch, "link", "add", "name", "bridge0", "up", "type", "bridge")
            for index, (host, address) in enumerate(self.addresses.items()):
                namespace, port = self._add_namespace(host), f"port{index}"
                peer = ["peer", "name", "eth0", "netns", namespace]
                run_ip("-n", switch, "link", "add", "name", port, "type", "veth", *peer)
                run_ip("-n", switch, "link", "set", "dev", port, "master", "bridge0", "up")
                run_ip("-n", namespace, "address", "add", f"{address}/24", "dev", "eth0")
                for device in ("lo", "eth0"):
                    run_ip("-n", namespace, "link", "set", "dev", device, "up")
                # Ray takes its address from the default route. The gateway does not exist.
                run_ip("-n", namespace, "route", "add", "default", "via", GATEWAY)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for namespace in self.namespaces:
            for pid in run_ip("netns", "pids", namespace).split():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            run_ip("netns", "delete", namespace)

    def get_command_prefix(self, host):
        return [IP, "netns", "exec", f"{self.prefix}-{host}"]

    def set_packet_loss(self, host, percent):
        """In both directions. 100 partitions the host: its connections hang, and none is reset."""
        condition = f"numgen random mod 100 <= {percent - 1} counter drop"
        rules = f"""flush ruleset
        table inet loss {{
            chain incoming {{ type filter hook input priority 0; iifname eth0 {condition}; }}
            chain outgoing {{ type filter hook output priority 0; oifname eth0 {condition}; }}
        }}"""
        command = [*self.get_command_prefix(host), NFT, "--file", "-"]
        subprocess.run(command, input=rules + "\n", text=True, check=True)

    def count_dropped_packets(self, host):
        """Since the last `set_packet_loss`."""
        words = run_ip(*self.get_command_prefix(host)[1:], NFT, "list", "ruleset").split()
        return sum(int(words[index + 1]) for index, word in enumerate(words) if word == "packets")

    def _add_namespace(self, host):
        run_ip("netns", "add", namespace := f"{self.prefix}-{host}")
        self.namespaces.append(namespace)
        return namespace
