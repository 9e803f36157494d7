#include "train/inference/sampling.h"

#include "base/portable_math.h"
#include "base/random.h"

#include <math.h>

/* A binary heap with the likeliest on top. Few are ever taken, so sorting all would be a waste. */
typedef struct Heap {
    Candidate *items;
    int64_t count;
} Heap;

static bool is_likelier(Candidate a, Candidate b)
{
    return a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
}

static void sift_down(Heap heap, int64_t at)
{
    Candidate item = heap.items[at];
    for (int64_t child; (child = 2 * at + 1) < heap.count; at = child) {
        child += child + 1 < heap.count && is_likelier(heap.items[child + 1], heap.items[child]);
        if (!is_likelier(heap.items[child], item))
            break;
        heap.items[at] = heap.items[child];
    }
    heap.items[at] = item;
}

static Heap heap_of(Logits logits)
{
    Heap heap = {logits.scratch, logits.count};
    for (int32_t id = 0; id < logits.count; id++)
        heap.items[id] = (Candidate){id, logits.values[id], 0};
    for (int64_t at = heap.count / 2 - 1; at >= 0; at--)
        sift_down(heap, at);
    return heap;
}

static Candidate heap_take(Heap *heap)
{
    Candidate top = heap->items[0];
    heap->items[0] = heap->items[--heap->count];
    sift_down(*heap, 0);
    return top;
}

static double weight_of(float logit, float largest, double temperature)
{
    return portable_exp(((double)logit - largest) / temperature);
}

static double total_weight(Logits logits, float least, float largest, double temperature)
{
    double total = 0;
    for (int32_t id = 0; id < logits.count; id++)
        if (logits.values[id] >= least)
            total += weight_of(logits.values[id], largest, temperature);
    return total;
}

void sampling_rank(Candidate *candidates, int64_t count, Logits logits)
{
    Heap heap = heap_of(logits);
    float largest = heap.items[0].logit;
    double total = total_weight(logits, -INFINITY, largest, 1);
    for (int64_t i = 0; i < count; i++) {
        candidates[i] = heap_take(&heap);
        candidates[i].probability = weight_of(candidates[i].logit, largest, 1) / total;
    }
}

/* The least likely token that top-k and top-p keep. */
static Candidate last_kept(const Sampling *sampling, Logits logits)
{
    Candidate last = {INT32_MAX, -INFINITY, 0};
    if (sampling->top_k && sampling->top_k < logits.count) {
        Heap heap = heap_of(logits);
        for (int64_t i = 0; i < sampling->top_k; i++)
            last.logit = heap_take(&heap).logit;
    }
    if (sampling->top_p >= 1)
        return last;
    Heap heap = heap_of(logits);
    float largest = heap.items[0].logit;
    float least = last.logit;
    double wanted = sampling->top_p * total_weight(logits, least, largest, sampling->temperature);
    double sum = 0;
    do {
        last = heap_take(&heap);
        sum += weight_of(last.logit, largest, sampling->temperature);
    } while (sum < wanted && heap.count && heap.items[0].logit >= least);
    return last;
}

static int32_t likeliest(Logits logits)
{
    int32_t best = 0;
    for (int32_t id = 1; id < logits.count; id++)
        if (logits.values[id] > logits.values[best])
            best = id;
    return best;
}

/* The Gumbel-max trick: the largest of logit / temperature + noise is a draw from their softmax. */
int32_t sampling_choose(const Sampling *sampling, Logits logits, uint32_t index)
{
    int32_t best = likeliest(logits);
    if (sampling->temperature == 0)
        return best;
    Candidate last = last_kept(sampling, logits);
    double best_score = -INFINITY;
    for (int32_t id = 0; id < logits.count; id++) {
        float logit = logits.values[id];
        if (is_likelier(last, (Candidate){id, logit, 0}))
            continue;
        RandomWords drawn = random_words(sampling->seed, random_stream(PURPOSE_SAMPLING, 0), index,
                                         sampling->prompt, id);
        double unit = random_unit(drawn.word[0]);
        /* The noise is below -log(1 - unit), so few tokens need the logarithms. */
        if (logit - sampling->temperature * ilogb(1 - unit) < best_score)
            continue;
        double score = logit - sampling->temperature * portable_log(-portable_log(unit));
        if (score > best_score) {
            best = id;
            best_score = score;
        }
    }
    return best;
}
