/* Predicts hidden tokens from those around them. */
#include "train/tasks/generation.h"
#include "train/tasks/loss.h"

#include <inttypes.h>

static bool can_mask(const Tokenizer *tokenizer)
{
    SpecialTokens special = tokenizer_specials(tokenizer);
    return special.begin != NO_TOKEN && special.end != NO_TOKEN && special.mask != NO_TOKEN;
}

static bool add_special_tokens(Tokens *tokens, Arena *arena, const Tokenizer *tokenizer,
                               int64_t length, Error *err)
{
    SpecialTokens special = tokenizer_specials(tokenizer);
    int64_t count = tokens->count + 2;
    if (count > length)
        return refuse(err,
                      "it has %" PRId64 " tokens, and the run's data.sequence_length is %" PRId64
                      "; shorten it",
                      count, length);
    int32_t *ids = ARENA_NEW(arena, int32_t, count);
    bool has_mask = false;
    for (int64_t i = 0; i < tokens->count; i++) {
        ids[i + 1] = tokens->ids[i];
        has_mask = has_mask || tokens->ids[i] == special.mask;
    }
    ids[0] = special.begin;
    ids[count - 1] = special.end;
    *tokens = (Tokens){ids, count};
    Bytes mask = tokenizer_token(tokenizer, special.mask);
    return has_mask || refuse(err, "it has nothing to fill in; write %.*s in place of a word",
                              (int)mask.size, (const char *)mask.data);
}

/* Each mask is predicted with the others still in place, as transformers' fill-mask does. */
static bool fill_masks(Generation *generation, const Generator *generator, Tokens prompt,
                       Error *err)
{
    int32_t *ids = arena_copy(generator->arena, prompt.ids, prompt.count * sizeof *ids);
    generation->tokens = (Tokens){ids + 1, prompt.count - 2};
    for (int64_t row = 0; row < prompt.count; row++) {
        if (ids[row] != tokenizer_specials(generator->request->tokenizer).mask)
            continue;
        if (!inference_prefill(generator->logits, generator->inference, prompt, row, err))
            return false;
        ids[row] = generation_predict(generation, generator);
    }
    return true;
}

const Task masked_lm_task = {
    .name = "masked_lm",
    .loss = LOSS_CROSS_ENTROPY,
    .targets = &masked_token_targets,
    .data_keys = "mask_rate",
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &perplexity_metric, NULL},
    .check_loss = token_loss_check,
    .build_loss = token_loss_build,
    .read_evaluation = token_loss_read_evaluation,
    .prediction = PREDICTS_TEXT,
    .predict_options = "top",
    .predicts_in_fp32 = true,
    .prompting = &(const Prompting){.accepts = can_mask,
                                    .add_special_tokens = add_special_tokens,
                                    .generate = fill_masks,
                                    .shows_candidates = true},
};
