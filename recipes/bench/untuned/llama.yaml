# yaml-language-server: $schema=../../recipe.schema.json
# A small Llama with grouped-query attention and an untied head.
data: {format: synthetic_tokens, samples: 4096, sequence_length: 320}
model:
  type: llama
  vocab_size: 9000
  num_hidden_layers: 5
  hidden_size: 384
  intermediate_size: 1056
  num_attention_heads: 6
  num_key_value_heads: 2
batch: {global: 6}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-4}
train: {duration: 20 steps, clip_norm: 1, checkpoint_every: never}
