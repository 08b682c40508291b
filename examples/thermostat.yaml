env: {id: "thermostat:Thermostat-v0"}
rounds: 8
training: {gamma: 0.8}
per_site:
  - {name: oslo, env: {kwargs: {outside: -4}}}
  - {name: porto, env: {kwargs: {outside: 12}}}
