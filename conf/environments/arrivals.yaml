# Under arrivals an episode holds 8 applications per device, so fewer episodes do the same work.
training: {episodes: 1}
evaluation: {episodes: 192, validation_episodes: 48, tuning_episodes: 16}
