servers: [{name: near, cpu_hz: 2.4e9}, {name: far, cpu_hz: 1.6e9}]
devices:
  - name: first
    uplink_bps: 3e7
    downlink_bps: 4e7
    app: &app
      tasks:
        - {name: split, cycles: 2e6, output_bytes: 200000}
        - {name: large, cycles: 3e8, output_bytes: 20000, after: [split]}
        - {name: medium, cycles: 9e7, output_bytes: 90000, after: [split]}
        - {name: small, cycles: 2e7, input_bytes: 60000, output_bytes: 5000}
        - {name: merge, cycles: 4e7, output_bytes: 30000, after: [large, medium, small]}
        - {name: log, cycles: 1e7, after: [medium], allowed_on: local}
      items:
        - {name: table, size_bytes: 400000, consumers: [large, medium, merge]}
  - {name: second, uplink_bps: 1.5e7, downlink_bps: 2e7, app: *app}
  - {name: third, uplink_bps: 5e7, downlink_bps: 5e7, release_s: 0.05, app: *app}
