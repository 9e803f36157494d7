/* Predicts each token from those before it. */
#include "train/tasks/generation.h"
#include "train/tasks/loss.h"

static bool add_special_tokens(Tokens *tokens, Arena *arena, const Tokenizer *tokenizer,
                               int64_t length, Error *err)
{
    (void)length; /* a longer prompt is seen through a sliding window */
    int32_t prefix = tokenizer_template(tokenizer).before;
    /* A document begins after the end of the last. */
    if (prefix == NO_TOKEN && !tokens->count)
        prefix = tokenizer_specials(tokenizer).end;
    int64_t added = prefix != NO_TOKEN;
    int32_t *ids = ARENA_NEW(arena, int32_t, tokens->count + 1);
    ids[0] = prefix;
    memcpy(ids + added, tokens->ids, tokens->count * sizeof *ids);
    *tokens = (Tokens){ids, tokens->count + added};
    return tokens->count ||
           refuse(err, "it is empty, and the tokenizer has no token to begin with");
}

static bool is_stop(Tokens stops, int32_t id)
{
    for (int64_t i = 0; i < stops.count; i++)
        if (stops.ids[i] == id)
            return true;
    return false;
}

static bool continue_text(Generation *generation, const Generator *generator, Tokens prompt,
                          Error *err)
{
    int32_t *ids =
        ARENA_NEW(generator->arena, int32_t, prompt.count + generator->request->max_new_tokens);
    memcpy(ids, prompt.ids, prompt.count * sizeof *ids);
    int64_t count = prompt.count;
    while (generation->count < generator->request->max_new_tokens) {
        int64_t seen = smaller(count, generator->rank->job->model.format.text.length);
        if (!generation_predict(generation, generator, (Tokens){ids + count - seen, seen}, seen - 1,
                                err))
            return false;
        ids[count] = generation->predictions[generation->count - 1].id;
        if (is_stop(generator->request->stops, ids[count]))
            break;
        count++;
    }
    int64_t prefixed = tokenizer_template(generator->request->tokenizer).before != NO_TOKEN;
    generation->tokens = (Tokens){ids + prefixed, count - prefixed};
    return true;
}

const Task causal_lm_task = {
    .name = "causal_lm",
    .loss = LOSS_CROSS_ENTROPY,
    .targets = &next_token_targets,
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &perplexity_metric,
                                       &bits_per_byte_metric, NULL},
    .check_loss = token_loss_check,
    .build_loss = token_loss_build,
    .read_evaluation = token_loss_read_evaluation,
    .prediction = PREDICTS_TEXT,
    .predict_options = "top tokens temperature",
    .predicts_in_fp32 = true,
    .prompting =
        &(const Prompting){.add_special_tokens = add_special_tokens, .generate = continue_text},
};
