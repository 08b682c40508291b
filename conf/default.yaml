# Every setting, with its default. Later layers win: this file, the environment's file, the preset,
# the method, --config, then KEY=VALUE on the command line.
method: fedora
seed: 0
rounds: 72
sites: 6
init: null # a policy to start from
reward: credit # credit, eq21 or module:function
device: auto # auto, cpu or cuda; where the learner runs
hooks: null # a module with `loss` and `metrics` functions for the sites

env:
  id: null # a Gymnasium id, or module:Name-v0; null is the offloading model below
  kwargs: {}
  wrappers: [] # each is module:Class, or {module:Class: {keyword: value}}
  heterogeneity: 0.0 # 0 to 1: how much the sites' dynamics differ; see docs/control.md

site:
  devices: 10
  servers: 3
  server_names: [] # for `allowed_on`; edge-0, edge-1, ... if left empty
  # One value, or a list that is repeated over the devices or servers.
  device_cpu_hz: 1.0e+9
  server_cpu_hz: 2.4e+9
  kappa: 1.0e-27
  device_tx_power_w: 0.2
  server_tx_power_w: 1.0
  deadline_s: null # null: 1.5 s, and more in proportion beyond 1.515e9 cycles
  energy_budget_j: null # null: 1 J, and more in the same way
  airtime_s: null # uplink airtime per server and episode; null is unlimited
  min_share: 0.1
  timing: timeline # or serial
  delay_weight: 0.5
  energy_weight: 0.5
  # The network; see docs/network.md.
  backhaul_bps: null # of each server's link to the others; null is unlimited
  backhaul_latency_s: 0.0
  price_per_s: 0.0 # per CPU second of each server
  price_weight: 1.0 # of the price in the cost
  cloud: null # true, or {name, cpu_hz, backhaul_bps, backhaul_latency_s, price_per_s}

channel:
  gain_db: [-70, -5]
  bandwidth_hz: 2.0e+6
  noise_w: 1.0e-10
  trace: null # measured links; see docs/files.md
  mobility: null # true or its settings: moving devices, in place of gain_db
  subchannels: null # the site's concurrent transfers in each direction; null is unlimited

workload:
  tasks: [5, 30]
  cycles: [1.0e+6, 1.0e+8]
  output_bytes: [5000, 300000]
  family: null # linear, branching, grid, star, tree or mixed; null: site i takes the i-th
  own_family_share: 0.7
  workflow_share: 0.0 # of the generated episodes, whose graphs resemble scientific workflows
  files: [] # files, directories or globs, in place of generated graphs
  history: null # the state file of `serve`, to train on what it scheduled; see docs/live.md
  units: {} # see docs/files.md
  estimate_error: 0.0 # the standard deviation of log(actual / declared) cycles and sizes
  arrival_rate_hz: null # Poisson arrivals per device; null: one application each, at time 0
  arrivals_per_device: 8

# What differs from site to site. Site i takes entry i, and the list repeats. An entry may hold
# name, priority, fault, site, channel, workload, env.kwargs, and the episodes, updates and
# time_budget_s of training.
per_site: []

agent:
  kind: hybrid # hybrid (DQN + TD3), dqn, ddpg, ppo, sac or module:Class
  network: null # module:Class, an nn.Module for a built-in kind; see docs/add-an-agent.md
  view: shared # shared: one network scores each (task, placement); flat: the paper's joint state
  # deadline or shortest_first: whole applications one after another. round_robin: the paper's.
  order: deadline
  candidates: 1 # the soonest servers that the networks score beside the device; round_robin: all
  outlook: false # more features; it selects round_robin
  link_features: false # 16 more features, for a cloud, a backhaul, a shared cell or varying rates
  dqn_layers: [64, 64]
  td3_layers: [32, 32]
  layers: [64, 64] # of each network of PPO and SAC
  activation: relu # or tanh
  critic_action_scale: 5.0 # a factor on the actions among the critics' inputs
  site_embedding: 0 # further inputs of each network, whose values each site learns for itself
  cnn: true # image observations pass through a CNN
  normalize_observations: false
  normalize_rewards: false # by the standard deviation of the discounted return
  cpu_levels: [0.4, 0.55, 0.7, 1.0] # for kind dqn
  gat:
    embedding: 6 # 0 leaves the GAT out
    hidden: 8
    heads: 2
    graphs: 320 # for pre-training
    epochs: 35 # of pre-training; 0 skips it
    frozen: false # true: not trained after pre-training, as always under view flat or a user's kind

training:
  episodes: 6 # per site and round
  steps: null # environment steps per site and round, in place of episodes; only with env.id
  envs: 8 # parallel environments for `steps`; they are reset at the start of each round
  updates: 30 # per site and round, or per_step
  time_budget_s: null # per site and round; a site stops its updates when it is spent
  cycles: 1 # times in a round that a site alternates between collecting and learning
  cuda_graph: false # on CUDA, replay DQN and TD3's update as a graph; see docs/paper.md
  batch: 128
  replay: 8000 # transitions
  dqn_rate: 0.01
  critic_rate: 0.012
  actor_rate: 0.003
  encoder_rate: 0.001 # of the graph encoder
  encoder_interval: 30 # updates per step of the graph encoder
  embedding_interval: null # updates per refresh of the replay buffer's embeddings; null: never
  final_rate_factor: 0.05 # the rates fall linearly to this part of themselves
  gamma: 0.95
  tau: 0.05
  td_steps: 2
  double: true # double DQN
  huber: 0.3 # null: squared error
  policy_delay: 2
  epsilon: [0.3, 0.15] # from, to
  noise: [0.45, 0.35] # on the CPU share; from, to
  noise_share: 1.0 # of the actions that get noise
  exploration_span: 0.4 # the part of the run over which both fall
  target_noise: 0.0
  variety: 0.1 # the share of training episodes that differ from the site, in one of these:
  load_spread: [0.3, 2.2] # times its devices, or its arrival rate
  size_spread: [0.5, 2.0] # times the tasks of a generated application
  other_graphs: 0.5 # the share of training episodes in which other graphs replace a site's files
  tight_deadlines: 0.05 # the share in which some applications get a deadline that just binds
  reward_scale: 1.0
  wait_charge: 0.65 # the weight of the delay that a placement causes others
  violation_charge: 1.5 # for a missed deadline or budget; 1 is as in `composite`

# For agent.kind=ppo. A pair is a linear schedule over the run: from, to.
ppo:
  learning_rate: [0.003, 0.0001]
  epochs: 2
  batch: 1024 # each epoch is divided into equal minibatches of about this size
  clip: [0.2, 0.2]
  gamma: 1.0
  gae_lambda: 0.8
  noise: [0.5, 0.2] # the standard deviation of a continuous action, before tanh
  learn_noise: false # whether a learned factor multiplies it
  entropy: [0.0, 0.0] # the weight of the entropy bonus
  value_weight: 0.5
  max_gradient_norm: null
  target_kl: null # skips the remaining epochs once the approximate KL divergence exceeds it

# For agent.kind=sac, with training.updates, batch, replay, gamma, tau and td_steps.
sac:
  learning_rate: [0.001, 0.001] # of the actor and the critics; from, to
  alpha: 1.0 # the initial temperature
  alpha_rate: 0.001 # its learning rate; 0 keeps it fixed
  target_entropy: -1.0 # per continuous action
  policy_delay: 1 # critic updates per actor update

# Policy-gradient rounds on the true cost, at the end of a run; see docs/agent.md.
refinement:
  after: null # the last round of DQN and TD3 training; null: no refinement
  steps: 1 # per site and round
  decisions: 12000 # per site and step, or as near as whole episodes come
  copies: 4 # of each episode
  step_size: 0.08 # the change in each layer's outputs; it falls by training.final_rate_factor
  temperature: 0.08 # of the softmax over the DQN's values
  noise: 0.4 # on the actor's output, before tanh
  entropy: 0.0 # the reward for keeping placements in doubt; it falls with the step size
  damping: 0.2 # of the whitening, as a part of the mean second moment
  fade: 0.96 # under arrivals, a later application's cost counts this much less with each arrival

strategy: # see docs/federation.md
  # average, fednova, scaffold, fedadam, median, trimmed-mean, krum, multi-krum, local, centralized
  # or module:name
  rule: average
  options: {} # keyword arguments for module:name or fedadam; faulty_sites for a robust rule
  mu: 0.0001 # FedProx
  weighting: replay # replay, equal or priority
  participation: 1.0 # the share of the sites that train in a round
  personal_parameters: [] # patterns such as 'critics.*', of arrays that never leave a site
  local_fraction: 0.0 # the last part of the rounds, in which each site trains alone
  compression: null # of the updates: int8, topk or module:Class
  compression_options: {} # keyword arguments; topk takes fraction
  compress_download: true # with compression, the model is sent as int8

evaluation:
  episodes: 512 # unseen, over all sites
  validation_episodes: 192 # over all sites; for the learning curve and the choice of checkpoint
  tuning_episodes: 96 # per site, for greedy-tuned and sjf-tuned
  every: 6 # rounds
  seed: 0 # of these episodes; runs compare fairly only if it is the same

federation:
  quorum: 0.5 # the share of the sites that must answer for a round to count
  round_timeout_s: null # null: 300 s when deployed, none in simulation
  join_timeout_s: 300

privacy: # see docs/privacy.md
  secure_aggregation: false # the server learns only sums over three or more sites
  clipping_norm: null # of a site's update; with noise_multiplier, it turns differential privacy on
  noise_multiplier: null # the noise's standard deviation, as a multiple of clipping_norm
  delta: 1.0e-5 # at which epsilon is reported

simulation:
  ray_address: null # host:port of an existing Ray cluster
  cpus_per_site: 1
  gpus_per_site: 0

wandb:
  mode: offline # offline, online or disabled
  project: fedora-flwr
  entity: null
  group: null
