"""The FEDORA system model: task graphs placed on devices and edge servers."""
