# yaml-language-server: $schema=recipe.schema.json
# Fine-tunes a pretrained MiniLM on a table of labelled texts.
# Set TEXTS to a CSV, TSV, JSON Lines or Parquet file, as an absolute path, and name its columns;
# two as `text` make pairs. The model, of 130 MB, is downloaded once; ENCODER may name another.
# To predict a number or any number of classes, add `task: regression` or `task: multilabel`,
# and remove `loss` and `best_by`.
data:
  format: table
  train: ${TEXTS}
  valid: 10%
  columns: {text: text, label: label}
model:
  weights: ${ENCODER:-hf://sentence-transformers/all-MiniLM-L12-v2}
loss: {label_smoothing: 0.1}
batch: {global: 32}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 2e-4, warmup: 10%, schedule: linear}
train: {duration: 5 epochs, precision: mixed, clip_norm: 1, best_by: accuracy}
