# yaml-language-server: $schema=recipe.schema.json
# Trains a perceptron on a table of numbers and categories.
# Set TABLE to a CSV, TSV, JSON Lines or Parquet file, as an absolute path, and name its column of
# labels. Every other column is a feature, apart from ids and free text. To predict a number, add
# `task: regression`.
data:
  format: table
  train: ${TABLE}
  valid: 20%
  columns: {label: label}
model:
  layers:
    - repeat: {times: 2, layers: [linear: 128, gelu, dropout: 0.1]}
    - linear: auto
batch: {global: 64}
optimizer: {type: adamw, weight_decay: 0.5}
lr: {base: 5e-3, warmup: 5%, schedule: cosine}
train: {duration: 20 epochs}
