# The same agent, with simple averaging and no proximal term.
strategy: {rule: average, mu: 0, weighting: equal}
