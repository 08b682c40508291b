# The federation. `fedora-flwr deploy add` and `deploy revoke` keep the list of sites.
format: 1
host: "localhost"
port: 18443
listen: "127.0.0.1"
sites:
  - {"name": "cameras", "public_key": "-----BEGIN PUBLIC KEY-----\nMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAEM2woG5VI9vCfIrCIpDL9aEhnQvURjOXL\nKrpL90SflCJk5y2vCfFMS/Ftf5BoluoMBaeUiqbYW4PzbtreVqVptjWFBlHwiSjq\nTnS6/nMPbVAfUjPyzwsqwFCJaPUfYo3Z\n-----END PUBLIC KEY-----\n", "priority": 1.0, "training": {"episodes": null, "updates": null}}
  - {"name": "line 7", "public_key": "-----BEGIN PUBLIC KEY-----\nMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAE//58dzvF43Ip7LGnWSvltH6Hrz0tJj7o\nws9Gdsl7qSlWxyrsUT00Q5AmyFSw4Om0bIsoaHgTjyPFlToh0qpCHsGV6DK+A4KG\n4cTJ687diXpyZcbi7NVXsk5aTPtSErM1\n-----END PUBLIC KEY-----\n", "priority": 3.0, "training": {"episodes": null, "updates": null}}
  - {"name": "yard", "public_key": "-----BEGIN PUBLIC KEY-----\nMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAERj4sgwEiyutR/r314rzi5Zr3INsWNLxT\nJe1LKi+WIDaLCbwEuhwne1W9N7xBdNhicuXG/KTEapjTAIjvnH+88zu9jNV5Z7ld\nwX6NFfJXbnhWjoINGMsrWOjjiL+u22SJ\n-----END PUBLIC KEY-----\n", "priority": 1.0, "training": {"episodes": null, "updates": null}}
