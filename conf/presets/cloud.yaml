# Two edge servers that 16 devices overload, and a faster cloud that is 25 ms away and priced.
# It trains with PPO, so a run is labelled `fedora (ppo)`. See docs/network.md.
site:
  devices: 16
  servers: 2
  backhaul_bps: 1.0e+9
  backhaul_latency_s: 0.001
  cloud: {cpu_hz: 5.0e+9, backhaul_bps: 2.0e+8, backhaul_latency_s: 0.025, price_per_s: 3.0}
agent: {kind: ppo, link_features: true, gat: {embedding: 0}}
sites: 3
workload: {own_family_share: 0.3} # so that three sites see all six families
rounds: 50
training: {episodes: 24}
evaluation: {validation_episodes: 96, every: 10}
