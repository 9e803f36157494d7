#include "train/tasks/generation.h"

#include "base/portable_math.h"
#include "base/random.h"

#include <stdlib.h>

static int compare_likelier_first(const void *left, const void *right)
{
    const Candidate *a = left;
    const Candidate *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return a->id - b->id;
}

static void sort_candidates(const Generator *generator)
{
    Candidate *ranked = generator->ranked;
    for (int32_t id = 0; id < generator->vocabulary; id++)
        ranked[id] = (Candidate){id, generator->logits[id], 0};
    qsort(ranked, generator->vocabulary, sizeof *ranked, compare_likelier_first);
    double sum = 0;
    for (int64_t i = 0; i < generator->vocabulary; i++)
        sum += ranked[i].probability = portable_exp((double)ranked[i].logit - ranked[0].logit);
    for (int64_t i = 0; i < generator->vocabulary; i++)
        ranked[i].probability /= sum;
}

/* The Gumbel-max trick: the largest of logit / temperature + noise is a draw from their softmax.
 * Rows that only pad the vocabulary are never chosen. */
static int32_t choose(const Generator *generator, int64_t position)
{
    const GenerationRequest *request = generator->request;
    int32_t best = 0;
    double best_score = -INFINITY;
    for (int32_t id = 0; id < smaller(generator->vocabulary, tokenizer_size(request->tokenizer));
         id++) {
        double score = generator->logits[id];
        if (request->temperature > 0) {
            RandomWords drawn =
                random_words(generator->rank->job->recipe.seed, random_stream(PURPOSE_SAMPLING, 0),
                             (uint32_t)position, request->number, id);
            score -= request->temperature * portable_log(-portable_log(random_unit(drawn.word[0])));
        }
        if (score > best_score) {
            best = id;
            best_score = score;
        }
    }
    return best;
}

bool generation_predict(Generation *generation, const Generator *generator, Tokens context,
                        int64_t row, Error *err)
{
    if (!rank_predict_token(generator->logits, generator->rank, context, row, err))
        return false;
    sort_candidates(generator);
    size_t kept_bytes = generator->request->candidates * sizeof(Candidate);
    TokenPrediction prediction = {choose(generator, generation->count),
                                  arena_copy(generator->arena, generator->ranked, kept_bytes)};
    ARENA_APPEND(generator->arena, generation->predictions, generation->count, prediction);
    return true;
}

bool generation_make(Generation *generation, Arena *arena, Rank *rank, Tokens prompt,
                     const GenerationRequest *request, Error *err)
{
    const Model *model = &rank->job->model;
    int64_t vocabulary = model->meta.outputs;
    Generator generator = {arena,
                           rank,
                           request,
                           vocabulary,
                           ARENA_NEW(arena, float, vocabulary),
                           ARENA_NEW(arena, Candidate, vocabulary)};
    *generation = (Generation){0};
    return rank->job->task->prompting->generate(generation, &generator, prompt, err);
}
