# yaml-language-server: $schema=../recipe.schema.json
# The language model of scripts/gpu-check: attention, masking, dropout and sequences of many lengths.
# They span several of attention's tiles, since a sum in no fixed order would repeat within one.
seed: 1
data: {format: synthetic_tokens, samples: 2048, sequence_length: 512, shortest_sequence: 32}
model:
  type: roberta
  vocab_size: 5000
  hidden_size: 256
  num_hidden_layers: 2
  num_attention_heads: 4
  intermediate_size: 1024
  max_position_embeddings: 514
batch: {global: 24, micro: 8}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-3}
train: {duration: 20 steps, clip_norm: 1, checkpoint_every: 10 steps}
