# wandb sweep examples/sweep.yaml, then the `wandb agent` line that it prints.
project: fedora-flwr
method: bayes
run_cap: 20
metric: {name: composite, goal: minimize} # on the validation episodes; the test episodes choose nothing
parameters:
  strategy.mu: {distribution: log_uniform_values, min: 0.0001, max: 0.1}
  training.dqn_rate: {distribution: log_uniform_values, min: 0.0005, max: 0.01}
  training.batch: {values: [64, 128, 256]}
command:
  - fedora-flwr
  - train
  - wandb.mode=online
  - ${args_no_hyphens}
