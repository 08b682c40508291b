# A sensor on a motor looks for bearing wear. The figures are illustrative.
# Each filter reads a recording that is on the device, so either may run on a server.
name: vibration-monitor
tasks:
  - {name: filter-axial, cycles: 2e7, input_bytes: 120000, output_bytes: 60000}
  - {name: filter-radial, cycles: 2e7, input_bytes: 120000, output_bytes: 60000}
  - {name: spectrum-axial, cycles: 5.5e7, output_bytes: 16000, after: [filter-axial]}
  - {name: spectrum-radial, cycles: 5.5e7, output_bytes: 16000, after: [filter-radial]}
  - {name: envelope, cycles: 7e7, output_bytes: 24000, after: [filter-axial, filter-radial]}
  - {name: classify, cycles: 8.5e7, output_bytes: 5000, after: [spectrum-axial, spectrum-radial, envelope]}
  - {name: forecast-wear, cycles: 4e7, output_bytes: 2000, after: [classify]}
