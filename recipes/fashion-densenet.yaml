# yaml-language-server: $schema=recipe.schema.json
# A small DenseNet (Huang et al., 2017) on Fashion-MNIST, whose data comes as fashion-cnn.yaml says.
extends: fashion-cnn.yaml
data:
  augment: [random_crop: {padding: 1}, random_flip]
model:
  blocks:
    dense: # adds its channels to those that it was given
      arguments: {growth: 16}
      layers:
        - batch_norm
        - relu
        - conv: {name: new, channels: $growth, kernel: 3, padding: 1, bias: false}
        - concat: [input, new]
    transition:
      arguments: {channels: null}
      layers:
        - batch_norm
        - relu
        - conv: {channels: $channels, kernel: 1, bias: false}
        - avg_pool: 2
  layers:
    - conv: {name: stem, channels: 32, kernel: 3, stride: 2, padding: 1, bias: false}
    - repeat: {name: dense1, times: 4, layers: [block: dense]}
    - block: {name: transition, type: transition, with: {channels: 48}}
    - repeat: {name: dense2, times: 4, layers: [block: {type: dense, with: {growth: 32}}]}
    - batch_norm
    - relu
    - global_avg_pool
    - flatten
    - linear: {name: head, features: 10}
optimizer: {nesterov: true}
lr: {base: 0.1}
train: {duration: 8 epochs, best_by: accuracy}
