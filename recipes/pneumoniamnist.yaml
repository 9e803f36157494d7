# yaml-language-server: $schema=recipe.schema.json
# A small CNN that finds pneumonia in the 28x28 chest X-rays of PneumoniaMNIST.
# Set MEDMNIST to the folder that holds pneumoniamnist.npz (Yang et al., CC BY 4.0), from
# https://medmnist.com, as an absolute path. `lockstep eval RUN --split test` gives the test score.
# Three quarters of the training images show pneumonia, and the test images were taken apart from
# them, so the classes are balanced and the model is kept small and much regularised.
data:
  format: npz
  train: ${MEDMNIST}/pneumoniamnist.npz
  valid: ${MEDMNIST}/pneumoniamnist.npz
  test: ${MEDMNIST}/pneumoniamnist.npz
  augment: [random_resized_crop: {scale: [0.5, 1]}, random_flip, mixup: {alpha: 0.4}]
  normalize: {mean: 0.57, std: 0.17}
model:
  layers:
    - repeat:
        times: 2
        layers: [conv: {channels: 16, kernel: 3, padding: 1, bias: false}, batch_norm, relu]
    - max_pool: 2
    - repeat:
        times: 2
        layers: [conv: {channels: 32, kernel: 3, padding: 1, bias: false}, batch_norm, relu]
    - max_pool: 2
    - repeat:
        times: 2
        layers: [conv: {channels: 64, kernel: 3, padding: 1, bias: false}, batch_norm, relu]
    - global_avg_pool
    - flatten
    - dropout: 0.2
    - linear: 2
loss: {class_weights: balanced, label_smoothing: 0.1}
batch: {global: 64, micro: 32}
optimizer: {type: adamw, weight_decay: 0.05}
lr: {base: 3e-3, warmup: 5%, schedule: cosine}
train: {duration: 60 epochs}
