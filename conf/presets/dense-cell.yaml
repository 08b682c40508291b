# 20 devices that share two subchannels of 1 MHz each way, so the radio limits offloading.
# It fine-tunes `pretrained` with PPO, so a run is labelled `fedora (ppo)`.
# See docs/network.md.
site: {devices: 20, servers: 4}
channel: {subchannels: 2, bandwidth_hz: 1.0e+6}
sites: 3
workload: {own_family_share: 0.3} # so that three sites see all six families
init: pretrained
rounds: 16
training: {episodes: 48}
ppo: {learning_rate: [0.0005, 0.00005], batch: 1024, noise: [0.25, 0.2], entropy: [0.0, 0.0]}
evaluation: {validation_episodes: 96, every: 4}
