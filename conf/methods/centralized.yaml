# One learner on all the sites' experience, with all their updates. Simulation only.
strategy: {rule: centralized, mu: 0}
