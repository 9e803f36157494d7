# yaml-language-server: $schema=../recipe.schema.json
# The `qwen2` benchmark on one GPU: the shape of Qwen2.5-0.5B, at 1,024 synthetic tokens.
data: {format: synthetic_tokens, samples: 65536, sequence_length: 1024}
model:
  type: qwen2
  vocab_size: 151936
  num_hidden_layers: 24
  hidden_size: 896
  intermediate_size: 4864
  num_attention_heads: 14
  num_key_value_heads: 2
  rope_theta: 1e6
  tie_word_embeddings: true
batch: {global: 32, micro: 32}
optimizer: {type: adamw, betas: [0.9, 0.95], weight_decay: 0.1}
lr: {base: 3e-4}
train: {duration: 40 steps, precision: bf16, clip_norm: 1, checkpoint_every: never}
parallel: {devices: 1}
