# FEDORA: GAT, multi-head DQN and TD3 under FedProx. The defaults are this method.
strategy: {rule: average}
