# yaml-language-server: $schema=../recipe.schema.json
# The `roberta` benchmark: a small masked language model, on synthetic tokens.
data: {format: synthetic_tokens, samples: 4096, sequence_length: 128, mask_rate: 0.15}
model:
  type: roberta
  vocab_size: 34492
  hidden_size: 512
  num_hidden_layers: 4
  num_attention_heads: 8
  intermediate_size: 2048
  max_position_embeddings: 130
  hidden_dropout_prob: 0.1
  attention_probs_dropout_prob: 0.1
batch: {global: 16}
optimizer: {type: adamw, weight_decay: 0.01}
lr: {base: 1e-4}
train: {duration: 20 steps, clip_norm: 1, checkpoint_every: never}
