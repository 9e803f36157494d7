#include "data/targets/targets.h"

const Targets class_targets = {0};
const Targets value_targets = {0};
const Targets masked_token_targets = {&roberta_style, OBJECTIVE_MASKED};
const Targets next_token_targets = {&gpt2_style, OBJECTIVE_CAUSAL};
