# Adapts `pretrained` to your own sites and files, in small steps that keep what it knows.
init: pretrained
rounds: 12
training: {episodes: 48, wait_charge: 0.75}
ppo: {learning_rate: [0.0005, 0.00003], batch: 1024, noise: [0.25, 0.2], entropy: [0.0, 0.0]}
