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

/* Once the window slides, every token has another position, and so other keys and values. */
static bool next_logits(const Generator *generator, Tokens text, bool is_first, Error *err)
{
    int64_t seen = smaller(text.count, generator->request->job->model.format.text.length);
    const int32_t *end = text.ids + text.count;
    if (is_first || seen < text.count)
        return inference_prefill(generator->logits, generator->inference,
                                 (Tokens){end - seen, seen}, seen - 1, err);
    return inference_decode(generator->logits, generator->inference, end[-1], err);
}

static bool continue_text(Generation *generation, const Generator *generator, Tokens prompt,
                          Error *err)
{
    const GenerationRequest *request = generator->request;
    int32_t *ids = ARENA_NEW(generator->arena, int32_t, prompt.count + request->max_new_tokens);
    memcpy(ids, prompt.ids, prompt.count * sizeof *ids);
    int64_t hidden =
        request->is_chat ? prompt.count : tokenizer_template(request->tokenizer).before != NO_TOKEN;
    for (int64_t count = prompt.count;; count++) {
        generation->tokens = (Tokens){ids + hidden, count - hidden};
        if (request->grew)
            request->grew(request->context, generation->tokens);
        if (generation->count == request->max_new_tokens)
            return true;
        if (!next_logits(generator, (Tokens){ids, count}, !generation->count, err))
            return false;
        ids[count] = generation_predict(generation, generator);
        if (is_stop(request->stops, ids[count]))
            return true;
    }
}

const Task causal_lm_task = {
    .name = "causal_lm",
    .peft_type = "CAUSAL_LM",
    .loss = LOSS_CROSS_ENTROPY,
    .targets = &next_token_targets,
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &perplexity_metric,
                                       &bits_per_byte_metric, NULL},
    .check_loss = token_loss_check,
    .build_loss = token_loss_build,
    .read_evaluation = token_loss_read_evaluation,
    .prediction = PREDICTS_TEXT,
    .predict_options = "top tokens temperature top-k top-p system raw",
    .predicts_in_fp32 = true,
    .prompting = &(const Prompting){.add_special_tokens = add_special_tokens,
                                    .generate = continue_text,
                                    .decodes = true},
};
