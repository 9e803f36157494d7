# yaml-language-server: $schema=recipe.schema.json
# A small RoBERTa from scratch, on your text.
# It needs only a train.txt with one sample on each line, in the folder that it is run from;
# `data.train=FILE` names another. The tokenizer is trained from that text too, unless
# `data.tokenizer=FOLDER` names one.
data:
  format: text
  train: ${PWD}/train.txt
  split: lines
  mask_rate: 0.15
model:
  type: roberta
  num_hidden_layers: 4
  hidden_size: 512
  num_attention_heads: 8
  intermediate_size: 2048
  vocab_size: 34492
  type_vocab_size: 1
  max_position_embeddings: 512 # which hold 510 tokens
  hidden_dropout_prob: 0.1
  attention_probs_dropout_prob: 0.1
  initializer_range: 0.02
batch: {global: 100, micro: 25}
optimizer: {type: adamw, betas: [0.9, 0.98], eps: 1e-6, weight_decay: 0}
lr: {base: 5e-5, warmup: 5%, schedule: linear}
train: {duration: 4 epochs, precision: mixed, clip_norm: 1}
