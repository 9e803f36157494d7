# yaml-language-server: $schema=../recipe.schema.json
# The `cnn` benchmark: the Fashion-MNIST model on synthetic images.
extends: ../fashion-cnn.yaml
data: {format: synthetic, samples: 60000, size: 28, channels: 1, classes: 10}
train:
  duration: 300 steps
  checkpoint_every: never
