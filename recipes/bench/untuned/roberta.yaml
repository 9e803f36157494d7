# yaml-language-server: $schema=../../recipe.schema.json
# A small RoBERTa on short sequences.
data: {format: synthetic_tokens, samples: 4096, sequence_length: 72}
model:
  type: roberta
  vocab_size: 12000
  hidden_size: 320
  num_hidden_layers: 6
  num_attention_heads: 5
  intermediate_size: 1280
  max_position_embeddings: 74
batch: {global: 24}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-4}
train: {duration: 20 steps, clip_norm: 1, checkpoint_every: never}
