# SAC at each site, under FedProx. Its defaults are in conf/environments/*.sac.yaml.
agent: {kind: sac}
strategy: {rule: average}
