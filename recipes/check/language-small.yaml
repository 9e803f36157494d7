# yaml-language-server: $schema=../recipe.schema.json
# language.yaml at a size that the CUDA simulator runs in a moment.
extends: language.yaml
data: {sequence_length: 12, shortest_sequence: 4}
model:
  vocab_size: 40
  hidden_size: 16
  num_hidden_layers: 1
  num_attention_heads: 2
  intermediate_size: 16
  max_position_embeddings: 14
batch: {global: 6, micro: 2}
train: {duration: 4 steps, checkpoint_every: 2 steps}
