# yaml-language-server: $schema=recipe.schema.json
# Fine-tunes SmolLM2 with LoRA on prompts and answers, or on conversations.
# Set ANSWERS to a JSON Lines file or another table, as an absolute path. The model, of 270 MB, is
# downloaded once; DECODER may name another Llama or Qwen.
# Then try: lockstep predict RUN "What is 12 + 30?"
data:
  format: table
  train: ${ANSWERS}
  valid: 5%
model:
  weights: ${DECODER:-hf://HuggingFaceTB/SmolLM2-135M-Instruct}
  lora: {rank: 16, alpha: 32}
batch: {global: 16}
optimizer: {type: adamw, weight_decay: 0}
lr: {base: 5e-4, warmup: 10%, schedule: cosine}
train: {duration: 1 epoch, precision: mixed, clip_norm: 1}
