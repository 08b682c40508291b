# Six sites that differ in hardware, links, load and local work, with few episodes each.
workload: {own_family_share: 0.9}
per_site:
  - name: small-office
    site: {devices: 4, servers: 2}
    training: {episodes: 2, updates: 10}
  - name: crowded-hall
    site: {devices: 18, servers: 2, deadline_s: 3}
    training: {episodes: 2, updates: 50}
  - name: rural-mast
    site: {devices: 8, servers: 2, deadline_s: 3}
    channel: {bandwidth_hz: 4.0e+5, gain_db: [-85, -40]}
    training: {episodes: 3, updates: 15}
  - name: weak-sensors
    site: {devices: 12, device_cpu_hz: [4.0e+8, 6.0e+8], kappa: 3.0e-27, deadline_s: 2.5}
    workload: {output_bytes: [2000, 60000]}
    training: {episodes: 2, updates: 30}
  - name: mixed-rack
    site: {servers: 4, server_cpu_hz: [4.8e+9, 2.4e+9, 1.2e+9, 1.2e+9]}
    channel: {bandwidth_hz: 5.0e+6}
    training: {episodes: 4, updates: 62}
  - name: video-wall
    site: {devices: 6, device_cpu_hz: 1.8e+9, kappa: 4.0e-28}
    workload: {output_bytes: [200000, 900000], tasks: [10, 30]}
    training: {episodes: 3, updates: 20}
