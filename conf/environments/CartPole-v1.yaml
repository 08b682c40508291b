# Drifting off the track is punished only much later, so targets look further ahead. A policy can
# stay on that plateau for long, so the rate stays high.
rounds: 50
training:
  episodes: 8
  td_steps: 8
  dqn_rate: 0.004
  final_rate_factor: 0.3
  epsilon: [1.0, 0.15]
  exploration_span: 0.2
evaluation: {validation_episodes: 80}
