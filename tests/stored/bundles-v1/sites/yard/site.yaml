# This site's own hardware, links and applications. Paths are relative to this file.
format: 1
name: "yard"
host: "localhost"
port: 18443
state: "state"
modules: "modules"
device: "auto"
site:
  devices: 5
  servers: 1
  server_names: []
  device_cpu_hz: [1000000000.0]
  server_cpu_hz: [2400000000.0]
  kappa: [1e-27]
  device_tx_power_w: [0.2]
  server_tx_power_w: [1.0]
  deadline_s: null
  energy_budget_j: null
  airtime_s: null
channel:
  gain_db: [-70.0, -5.0]
  bandwidth_hz: 2000000.0
  noise_w: 1e-10
  trace: null
workload:
  tasks: [5, 30]
  cycles: [1000000.0, 100000000.0]
  output_bytes: [5000.0, 300000.0]
  family: "grid"
  own_family_share: 0.7
  files: []
  units: {"cycles_per_cost": null, "bytes_per_size": null, "reference_cpu_hz": 1000000000.0, "cycles_per_flop": 1.0, "cycles_per_byte": 1000.0, "scale": "auto"}
  arrival_rate_hz: null
  arrivals_per_device: 8
env:
  kwargs: {}
