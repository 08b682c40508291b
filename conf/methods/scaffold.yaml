# The same agent, with control variates against drift.
strategy: {rule: scaffold, mu: 0, weighting: equal}
