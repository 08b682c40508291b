# The run behind the policy `pretrained`: one PPO learner on generated workloads of many kinds.
rounds: 40
agent:
  kind: ppo
  layers: [96, 96]
  gat: {embedding: 0} # so that planning needs no torch
training: {episodes: 16, cycles: 4, variety: 0.4, tight_deadlines: 0.25}
ppo: {batch: 1024, learning_rate: [0.002, 0.00005]}
workload: {own_family_share: 0.3}
evaluation: {episodes: 192, validation_episodes: 192, tuning_episodes: 8, every: 10}
per_site:
  - name: default
    training: {episodes: 400}
  - name: idle
    site: {devices: 1}
    training: {episodes: 1200}
  - name: few-devices
    site: {devices: 3}
    workload: {workflow_share: 0.2}
    training: {episodes: 240}
  - name: many-devices
    site: {devices: 22}
    training: {episodes: 120}
  - name: one-server
    site: {devices: 8, servers: 1}
    training: {episodes: 96}
  - name: six-servers
    site: {servers: 6}
    training: {episodes: 96}
  - name: long-applications
    site: {devices: 6}
    workload: {tasks: [30, 100]}
    training: {episodes: 40}
  - name: workflows
    workload: {workflow_share: 1.0}
    training: {episodes: 280}
  - name: mixed-hardware
    site:
      devices: 6
      servers: 2
      device_cpu_hz: [5.0e+8, 1.0e+9, 1.8e+9]
      kappa: [3.0e-27, 1.0e-27, 4.0e-28, 1.0e-27]
      server_cpu_hz: [4.0e+9, 1.6e+9]
      deadline_s: [3.0, 1.5, 1.0, 2.0, 2.5]
    channel: {bandwidth_hz: 1.0e+6, gain_db: [-85, -20]}
    training: {episodes: 96}
  - name: energy-first
    site: {devices: 6, delay_weight: 0.2, energy_weight: 0.8}
    channel: {bandwidth_hz: 5.0e+6}
    training: {episodes: 48}
  - name: light-arrivals
    workload: {arrival_rate_hz: 0.3, arrivals_per_device: 2}
    training: {episodes: 80}
  - name: heavy-arrivals
    workload: {arrival_rate_hz: 0.9, arrivals_per_device: 5}
    training: {episodes: 64}
