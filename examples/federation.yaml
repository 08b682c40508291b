# A described federation: a building's cameras beside a factory line.
#   fedora-flwr train --config examples/federation.yaml
# There is a site for each entry, and paths start from this file's directory.
per_site:
  - name: cameras
    site:
      devices: 12
      servers: 2
      server_cpu_hz: [2.4e9, 3.2e9]
    workload:
      files: applications/door_camera.yaml
  - name: factory-line
    site:
      devices: 6
      servers: 1
      device_cpu_hz: [6e8, 1.2e9] # sensors and robots, alternating
    workload:
      files: [applications/vibration_monitor.yaml, applications/warehouse_robot.json]
    channel:
      trace:
        files: traces/warehouse_walk.csv
        uplink: uplink_mbps
        downlink: downlink_mbps
        unit: Mbit/s
        time: time_s
