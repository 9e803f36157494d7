# yaml-language-server: $schema=../recipe.schema.json
# The `gpt2` benchmark on one GPU: GPT-2 124M at 1,024 synthetic tokens.
extends: ../gpt2-124m.yaml
data: {format: synthetic_tokens, samples: 65536, sequence_length: 1024}
batch: {global: 64, micro: 64}
lr: {warmup: 0 steps}
train: {duration: 40 steps, checkpoint_every: never}
parallel: {devices: 1}
