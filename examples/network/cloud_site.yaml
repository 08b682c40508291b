# Two edge servers, a priced cloud, and four devices in a cell with two subchannels.
subchannels: 2
servers:
  - {name: edge-0, cpu_hz: 2.4e9, backhaul_bps: 1.0e9, backhaul_latency_s: 0.001}
  - name: edge-1
    cpu_hz: 2.4e9
    backhaul_bps: 1.0e9
    backhaul_latency_s: 0.001
    reserved: [{start_s: 0, finish_s: 0.2}]
  - {name: cloud, cloud: true, cpu_hz: 8.0e9, backhaul_bps: 2.0e8, backhaul_latency_s: 0.015, price_per_s: 0.5}
devices: # the rates are to the edge servers; the cloud is reached through them
  - {name: front-door, app: ../applications/door_camera.yaml, uplink_bps: [3.6e7, 2.2e7], downlink_bps: [4.4e7, 3.0e7]}
  - {name: back-door, app: ../applications/door_camera.yaml, uplink_bps: [0, 2.8e7], downlink_bps: [0, 3.5e7]}
  - {name: robot-0, app: ../applications/warehouse_robot.json, uplink_bps: 4.0e7, downlink_bps: 4.6e7}
  - {name: robot-1, app: ../applications/warehouse_robot.json, uplink_bps: [2.5e7, 3.3e7], downlink_bps: 4.0e7}
