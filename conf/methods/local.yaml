# No federation: each site trains, and is scored with, a policy of its own.
strategy: {rule: local, mu: 0}
