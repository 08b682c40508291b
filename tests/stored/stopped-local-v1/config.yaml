site:
  devices: 2
  servers: 3
  server_names: []
  device_cpu_hz:
  - 1000000000.0
  server_cpu_hz:
  - 2400000000.0
  kappa:
  - 1.0e-27
  device_tx_power_w:
  - 0.2
  server_tx_power_w:
  - 1.0
  deadline_s: null
  energy_budget_j: null
  airtime_s: null
  min_share: 0.1
  timing: timeline
  delay_weight: 0.5
  energy_weight: 0.5
channel:
  gain_db:
  - -70.0
  - -5.0
  bandwidth_hz: 2000000.0
  noise_w: 1.0e-10
  trace: null
workload:
  tasks:
  - 3
  - 5
  cycles:
  - 1000000.0
  - 100000000.0
  output_bytes:
  - 5000.0
  - 300000.0
  family: null
  own_family_share: 0.7
  files: []
  units:
    cycles_per_cost: null
    bytes_per_size: null
    reference_cpu_hz: 1000000000.0
    cycles_per_flop: 1.0
    cycles_per_byte: 1000.0
    scale: auto
  arrival_rate_hz: null
  arrivals_per_device: 8
seed: 0
rounds: 3
reward: credit
device: auto
env:
  id: null
  kwargs: {}
agent:
  kind: hybrid
  view: shared
  outlook: false
  dqn_layers:
  - 2
  td3_layers:
  - 2
  cpu_levels:
  - 0.4
  - 0.55
  - 0.7
  - 1.0
  gat:
    embedding: 0
    hidden: 8
    heads: 2
    graphs: 16
    epochs: 2
training:
  episodes: 1
  updates: 4
  cycles: 1
  batch: 8
  replay: 16
  dqn_rate: 0.003
  critic_rate: 0.003
  actor_rate: 0.0005
  final_rate_factor: 0.05
  gamma: 0.98
  tau: 0.03
  td_steps: 1
  double: true
  huber: 0.5
  policy_delay: 2
  epsilon:
  - 0.4
  - 0.2
  noise:
  - 0.5
  - 0.4
  noise_share: 1.0
  exploration_span: 0.4
  target_noise: 0.0
  variety: 0.0
  load_spread:
  - 0.15
  - 5.0
  size_spread:
  - 0.25
  - 6.0
  other_graphs: 0.0
  reward_scale: 1.0
  wait_charge: 1.7
  violation_charge: 1.0
refinement:
  after: null
  steps: 1
  decisions: 12000
  copies: 4
  step_size: 0.08
  temperature: 0.08
  noise: 0.4
  entropy: 0.0
  damping: 0.2
  fade: 0.96
evaluation:
  episodes: 2
  validation_episodes: 2
  tuning_episodes: 1
  every: 1
  seed: 0
hooks: null
method: local
sites: 2
init: null
per_site: []
strategy:
  rule: local
  options: {}
  mu: 0.0
  weighting: replay
  participation: 1.0
federation:
  quorum: 0.5
  round_timeout_s: null
  join_timeout_s: 300.0
simulation:
  ray_address: null
  cpus_per_site: 1
  gpus_per_site: 0.0
wandb:
  mode: disabled
  project: fedora-flwr
  entity: null
  group: null
