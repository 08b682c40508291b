# The same agent, with each site's update normalised by its number of steps.
strategy: {rule: fednova, mu: 0}
