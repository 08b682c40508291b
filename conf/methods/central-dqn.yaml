# FDQN's rival: one DQN on all the devices' experience, with all their updates. Simulation only.
base: fdqn
strategy: {rule: centralized}
