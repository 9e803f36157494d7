# yaml-language-server: $schema=../recipe.schema.json
# The image loader's benchmark: one thread decodes and augments, for a model that costs next to nothing.
# Set PHOTOS to a folder with a subfolder of JPEGs for each class.
data:
  format: image_folder
  train: ${PHOTOS}
  augment: [random_resized_crop, random_flip]
  workers: 0
model:
  layers: [avg_pool: {kernel: 1, stride: 224}, flatten, linear: 1000]
batch: {global: 32, micro: 8}
lr: {base: 1e-3}
train: {duration: 100 steps, checkpoint_every: never}
parallel: {devices: 1, threads: 1}
