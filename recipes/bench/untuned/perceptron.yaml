# yaml-language-server: $schema=../../recipe.schema.json
# A perceptron, whose weights outweigh its activations.
data: {format: synthetic, samples: 4096, size: 20, channels: 3, classes: 26}
model:
  layers: [flatten, linear: 1500, relu, linear: 700, relu, linear: 300, relu, linear: 26]
batch: {global: 256}
optimizer: {type: adamw}
lr: {base: 1e-3}
train: {duration: 20 steps, checkpoint_every: never}
