# yaml-language-server: $schema=recipe.schema.json
# A deeper CNN on Fashion-MNIST, whose data comes as fashion-cnn.yaml says.
extends: fashion-cnn.yaml
data:
  augment: [random_crop: {padding: 1}, random_flip]
model:
  layers:
    - conv: {channels: 32, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - max_pool: 2
    - repeat:
        times: 2
        layers: [conv: {channels: 64, kernel: 3, padding: 1, bias: false}, batch_norm, relu]
    - max_pool: 2
    - conv: {channels: 128, kernel: 3, padding: 1, bias: false}
    - batch_norm
    - relu
    - flatten
    - dropout: 0.2
    - linear: {features: 128, bias: false}
    - batch_norm
    - relu
    - linear: 10
loss: {label_smoothing: 0.1}
optimizer: {nesterov: true}
lr: {base: 0.1}
train: {duration: 12 epochs, best_by: accuracy}
