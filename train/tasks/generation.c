#include "train/tasks/generation.h"

InferenceLimits generation_limits(const GenerationRequest *request, int64_t longest)
{
    if (!request->job->task->prompting->decodes)
        return (InferenceLimits){longest, 0};
    int64_t window = request->job->model.format.text.length;
    /* The last token is never read. */
    return (InferenceLimits){smaller(longest, window),
                             smaller(longest + request->max_new_tokens - 1, window)};
}

int32_t generation_predict(Generation *generation, const Generator *generator)
{
    const GenerationRequest *request = generator->request;
    Logits logits = {generator->logits, (int32_t)request->job->model.meta.outputs,
                     generator->scratch};
    TokenPrediction prediction = {0};
    if (request->candidates) {
        prediction.candidates = ARENA_NEW(generator->arena, Candidate, request->candidates);
        sampling_rank(prediction.candidates, request->candidates, logits);
    }
    /* Rows that only pad the vocabulary are never chosen. */
    logits.count = tokenizer_size(request->tokenizer);
    prediction.id = sampling_choose(&request->sampling, logits, (uint32_t)generation->count);
    ARENA_APPEND(generator->arena, generation->predictions, generation->count, prediction);
    return prediction.id;
}

bool generation_make(Generation *generation, Arena *arena, Inference *inference, Tokens prompt,
                     const GenerationRequest *request, Error *err)
{
    int64_t vocabulary = request->job->model.meta.outputs;
    Generator generator = {arena, inference, request, ARENA_NEW(arena, float, vocabulary),
                           ARENA_NEW(arena, Candidate, vocabulary)};
    *generation = (Generation){0};
    return request->job->task->prompting->generate(generation, &generator, prompt, err);
}
