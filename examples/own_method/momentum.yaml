# fedora-flwr compare fedora examples/own_method/momentum.yaml --preset smoke --seeds 2
base: fedavg
reward: ideas:priced_cost
hooks: ideas
strategy:
  rule: ideas:server_momentum
  options: {beta: 0.3}
