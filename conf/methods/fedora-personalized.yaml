# FEDORA, and each site ends with a policy of its own. It works with any `agent.kind`.
strategy: {rule: average, local_fraction: 0.5}
