#include "cli/predict/generation.h"

#include "base/random.h"

#include <stdlib.h>

typedef struct Asker {
    Arena *arena;
    Rank *rank;
    const GenerationRequest *request;
    int64_t vocabulary;
    float *logits;
    Candidate *ranked;
} Asker;

static int compare_likelier_first(const void *left, const void *right)
{
    const Candidate *a = left;
    const Candidate *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->id - b->id;
}

static void rank_candidates(const Asker *asker)
{
    Candidate *ranked = asker->ranked;
    for (int32_t id = 0; id < asker->vocabulary; id++)
        ranked[id] = (Candidate){id, asker->logits[id], 0};
    qsort(ranked, asker->vocabulary, sizeof *ranked, compare_likelier_first);
    double sum = 0;
    for (int64_t i = 0; i < asker->vocabulary; i++)
        sum += ranked[i].probability = exp((double)ranked[i].logit - ranked[0].logit);
    for (int64_t i = 0; i < asker->vocabulary; i++)
        ranked[i].probability /= sum;
}

/* By Gumbel's trick: the largest of logit / temperature + noise is a draw from their softmax. Rows
 * that only pad the vocabulary are never chosen. */
static int32_t choose(const Asker *asker, int64_t position)
{
    const GenerationRequest *request = asker->request;
    int32_t best = 0;
    double best_score = -INFINITY;
    for (int32_t id = 0; id < smaller(asker->vocabulary, tokenizer_size(request->tokenizer));
         id++) {
        double score = asker->logits[id];
        if (request->temperature > 0) {
            RandomWords drawn =
                random_words(asker->rank->job->recipe.seed, random_stream(PURPOSE_SAMPLING, 0),
                             (uint32_t)position, request->number, id);
            score -= request->temperature * log(-log(random_unit(drawn.word[0])));
        }
        if (score > best_score) {
            best = id;
            best_score = score;
        }
    }
    return best;
}

static bool predict(Generation *generation, const Asker *asker, Tokens context, int64_t row,
                    Error *err)
{
    if (!rank_predict_token(asker->logits, asker->rank, context, row, err))
        return false;
    rank_candidates(asker);
    size_t kept_bytes = asker->request->candidates * sizeof(Candidate);
    Prediction prediction = {choose(asker, generation->count),
                             arena_copy(asker->arena, asker->ranked, kept_bytes)};
    ARENA_APPEND(asker->arena, generation->predictions, generation->count, prediction);
    return true;
}

/* Each mask is predicted with the others still in place, as transformers' fill-mask does. */
static bool fill_masks(Generation *generation, const Asker *asker, Tokens prompt, Error *err)
{
    int32_t *ids = arena_copy(asker->arena, prompt.ids, prompt.count * sizeof *ids);
    generation->tokens = (Tokens){ids + 1, prompt.count - 2};
    for (int64_t row = 0; row < prompt.count; row++) {
        if (ids[row] != tokenizer_specials(asker->request->tokenizer).mask)
            continue;
        if (!predict(generation, asker, prompt, row, err))
            return false;
        ids[row] = generation->predictions[generation->count - 1].id;
    }
    return true;
}

static bool is_stop(Tokens stops, int32_t id)
{
    for (int64_t i = 0; i < stops.count; i++)
        if (stops.ids[i] == id)
            return true;
    return false;
}

static bool continue_text(Generation *generation, const Asker *asker, Tokens prompt, Error *err)
{
    int32_t *ids = ARENA_NEW(asker->arena, int32_t, prompt.count + asker->request->most_tokens);
    memcpy(ids, prompt.ids, prompt.count * sizeof *ids);
    int64_t count = prompt.count;
    while (generation->count < asker->request->most_tokens) {
        int64_t seen = smaller(count, asker->rank->job->model.format.text.length);
        if (!predict(generation, asker, (Tokens){ids + count - seen, seen}, seen - 1, err))
            return false;
        ids[count] = generation->predictions[generation->count - 1].id;
        if (is_stop(asker->request->stops, ids[count]))
            break;
        count++;
    }
    int64_t prefixed = tokenizer_frame(asker->request->tokenizer).before != NO_TOKEN;
    generation->tokens = (Tokens){ids + prefixed, count - prefixed};
    return true;
}

bool generation_make(Generation *generation, Arena *arena, Rank *rank, Tokens prompt,
                     const GenerationRequest *request, Error *err)
{
    const Model *model = &rank->job->model;
    int64_t vocabulary = model->signature.outputs;
    Asker asker = {arena,
                   rank,
                   request,
                   vocabulary,
                   ARENA_NEW(arena, float, vocabulary),
                   ARENA_NEW(arena, Candidate, vocabulary)};
    *generation = (Generation){0};
    bool is_masked = model->format.text.objective == OBJECTIVE_MASKED;
    return (is_masked ? fill_masks : continue_text)(generation, &asker, prompt, err);
}
