# Power control where the choice matters: the best level depends on the gain, the task's size and
# the battery. With Table I's gains, level 1 is always the cheapest.
env:
  id: FedoraPowerControl-v0
  kwargs:
    # -134 dB to -114 dB, in steps of 2 dB
    gains: [4.0e-14, 6.3e-14, 1.0e-13, 1.6e-13, 2.5e-13, 4.0e-13,
            6.3e-13, 1.0e-12, 1.6e-12, 2.5e-12, 4.0e-12]
# Adjacent levels differ little and penalties are rare, so this needs more episodes than the paper's.
rounds: 45
training:
  episodes: 500
  updates: 500
  batch: 256
  replay: 150000
  gamma: 0.97
  dqn_rate: 0.005
  tau: 0.005
  huber: null # it would discount the rare penalties
  epsilon: [0.3, 0.1]
  reward_scale: 3.0
evaluation: {every: 3}
