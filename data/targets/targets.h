/* The ways to prepare a batch's targets. A task names one in DataRequest.targets.
 *
 * Each adds fields to the batch, beside the inputs that the source gives:
 *   class_targets          labels; with mixup or cutmix also partners and shares
 *   value_targets          labels (0, or NO_TARGET for padding) and values
 *   masked_token_targets   labels, rows and row_seats
 *   next_token_targets     labels
 */
#pragma once

#include "base/batch.h"
#include "data/tokenizer/tokenizer.h"

typedef struct Targets {
    /* The special tokens and the frame that these targets rely on. NULL unless they are tokens. */
    const TokenizerStyle *tokenizer;
    Objective objective; /* is going away, with TextFormat.objective: do not use either */
} Targets;

extern const Targets class_targets, value_targets, masked_token_targets, next_token_targets;
