"""A federation on real machines: its bundles, its processes, and training on it."""

BUNDLE_KEY = "site-bundle"  # in a deployed SuperNode's own node config: its bundle's directory
# Every route that a SuperNode with a registered key calls.
FLEET_ROUTES = tuple(
    f"/v1/fleet/{name}"
    for name in (
        *("activate-node", "deactivate-node", "send-node-heartbeat", "get-run", "get-fab"),
        *("pull-messages", "push-messages", "pull-object", "push-object"),
        "confirm-message-received",
    )
)
