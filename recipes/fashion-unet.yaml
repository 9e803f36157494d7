# yaml-language-server: $schema=recipe.schema.json
# A small U-Net (Ronneberger et al., 2015) on Fashion-MNIST, whose data comes as fashion-cnn.yaml says.
# It ends in a classifier, which averages the features of all pixels.
extends: fashion-cnn.yaml
model:
  blocks:
    convs:
      arguments: {channels: null, dilation: 1}
      layers:
        - repeat:
            times: 2
            layers:
              - conv:
                  {channels: $channels, kernel: 3, padding: $dilation, dilation: $dilation, bias: false}
              - batch_norm
              - relu
    up: # doubles the size, and joins the features of that size from the way down
      inputs: [coarse, skip]
      arguments: {channels: null}
      layers:
        - conv_transpose: {name: larger, channels: $channels, kernel: 2, stride: 2}
        - concat: [skip, larger]
        - block: {name: convs, type: convs, with: {channels: $channels}}
  layers:
    - block: {name: down1, type: convs, with: {channels: 16}} # 28x28
    - max_pool: 2
    - block: {name: down2, type: convs, with: {channels: 32}} # 14x14
    - max_pool: 2
    - block: {name: bottom, type: convs, with: {channels: 64, dilation: 2}} # 7x7
    - block: {name: up2, type: up, from: [bottom, down2], with: {channels: 32}}
    - block: {name: up1, type: up, from: [up2, down1], with: {channels: 16}}
    - global_avg_pool
    - flatten
    - linear: {name: head, features: 10}
optimizer: {nesterov: true}
lr: {base: 0.1}
train: {duration: 5 epochs, best_by: accuracy}
