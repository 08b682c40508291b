# Vehicles at 36 to 108 km/h on 600 m of road with three roadside servers, linked by a backhaul.
# It fine-tunes `pretrained` with PPO, so a run is labelled `fedora (ppo)`.
# See docs/network.md.
site:
  backhaul_bps: 2.0e+8
  backhaul_latency_s: 0.002
channel:
  bandwidth_hz: 5.0e+6
  noise_w: 1.0e-13
  mobility:
    model: random_waypoint
    area_m: [600, 10]
    server_positions_m: [[100, -10], [300, 20], [500, -10]]
    speed_mps: [10, 30]
    reference_loss_db: 47
    path_loss_exponent: 3.0
    shadowing_db: 6
    shadowing_distance_m: 25
sites: 3
workload: {own_family_share: 0.3} # so that three sites see all six families
init: pretrained
rounds: 16
training: {episodes: 48}
ppo: {learning_rate: [0.0005, 0.00005], batch: 1024, noise: [0.25, 0.2], entropy: [0.0, 0.0]}
evaluation: {validation_episodes: 96, every: 4}
