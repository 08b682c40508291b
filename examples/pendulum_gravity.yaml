# Four sites, each with its own gravity. The agent does not observe it.
env: {id: Pendulum-v1}
per_site:
  - {name: g-8, env: {kwargs: {g: 8.0}}}
  - {name: g-9, env: {kwargs: {g: 9.0}}}
  - {name: g-11, env: {kwargs: {g: 11.0}}}
  - {name: g-12, env: {kwargs: {g: 12.0}}}
