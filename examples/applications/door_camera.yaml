# A door camera recognises a visitor and opens the lock. The figures are illustrative.
name: door-camera
tasks:
  - {name: capture, cycles: 8e6, output_bytes: 280000, allowed_on: local}
  - {name: denoise, cycles: 3.5e7, output_bytes: 160000, after: [capture]}
  - {name: find-faces, cycles: 9.5e7, output_bytes: 40000, after: [denoise]}
  - {name: find-parcels, cycles: 8e7, output_bytes: 6000, after: [denoise]}
  - {name: check-liveness, cycles: 6e7, output_bytes: 2000, after: [find-faces]}
  - {name: identify, cycles: 9e7, output_bytes: 4000, after: [find-faces]}
  - {name: decide, cycles: 5e6, output_bytes: 1000, after: [identify, check-liveness, find-parcels]}
  - {name: unlock, cycles: 1e6, after: [decide], allowed_on: local}
