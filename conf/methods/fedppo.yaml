# PPO at each site, under FedProx. Its defaults are in conf/environments/*.ppo.yaml.
agent: {kind: ppo}
strategy: {rule: average}
