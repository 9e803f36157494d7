# yaml-language-server: $schema=../recipe.schema.json
# The `roberta` benchmark on one GPU, at 510 tokens.
extends: roberta.yaml
data: {samples: 65536, sequence_length: 510}
model: {max_position_embeddings: 512}
batch: {global: 128, micro: 128}
train: {duration: 100 steps, precision: bf16}
parallel: {devices: 1}
