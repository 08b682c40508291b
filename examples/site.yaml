# A loading dock at one moment: two servers and five devices. docs/files.md lists every key.
servers:
  - {name: edge-0, cpu_hz: 2.4e9}
  - name: edge-1
    cpu_hz: 3.2e9
    reserved:
      - {start_s: 0, finish_s: 0.12, share: 0.5}
devices:
  - name: front-door
    app: applications/door_camera.yaml
    uplink_bps: [3.6e7, 2.2e7]
    downlink_bps: [4.4e7, 3.0e7]
    deadline_s: 0.5
  - name: back-door
    app: applications/door_camera.yaml
    uplink_bps: {edge-0: 0, edge-1: 2.8e7}  # edge-0 is out of reach
    downlink_bps: {edge-0: 0, edge-1: 3.5e7}
    release_s: 0.05
  - name: conveyor-motor
    app: applications/vibration_monitor.yaml
    cpu_hz: 6e8
    energy_budget_j: 0.1
    uplink_bps: [1.8e7, 2.5e7]
    downlink_bps: [2.4e7, 3.1e7]
  - name: robot
    app: applications/warehouse_robot.json
    cpu_hz: 1.2e9
    uplink_bps: [4.0e7, 3.3e7]
    downlink_bps: [4.6e7, 4.0e7]
  - name: scanner
    uplink_bps: 2.0e7
    downlink_bps: 2.6e7
    app:
      tasks:
        - {name: capture, cycles: 4e6, output_bytes: 90000}
        - {name: read-label, cycles: 9e7, output_bytes: 500, after: [capture]}
