#include "train/buckets.h"

enum {
    /* Each of three runs of chunks is cut into equal buckets, of up to this part of the vector. */
    PARTS = MAX_BUCKETS - 2,
    /* Half a megabyte of floats: below this, a collective's latency outweighs its bytes. */
    SMALL_BUCKET_CHUNKS = 128,
};

/* Adds buckets up to chunk `end`. */
static void add_run(Buckets *buckets, int64_t end, int64_t most_chunks, DataType gradient_type,
                    DataType weight_type)
{
    int ranks = buckets->topology.ranks;
    Range last = buckets->count ? buckets->at[buckets->count - 1].chunks : (Range){0};
    int64_t first = last.first + last.count;
    int64_t slice = (end - first) / ranks;
    int64_t parts = smaller(divide_up(end - first, most_chunks), slice);
    for (int64_t i = 0; i < parts; i++) {
        Range part = range_part(slice, parts, i);
        Range chunks = {first + part.first * ranks, part.count * ranks};
        buckets->at[buckets->count++] = (Bucket){chunks, gradient_type, weight_type};
    }
}

/* A bucket has one type of each, so the few chunks that make the slices equal take the wider. */
static Buckets cut_for_wire(const Model *model, Topology topology, bool sends_gradients)
{
    Buckets buckets = {topology, .sends_gradients = sends_gradients};
    DataType low_precision = model->activation_type;
    DataType wide = sends_gradients ? TYPE_F32 : TYPE_I64;
    int64_t end = round_up(model->chunks, topology.ranks);
    int64_t most = larger(divide_up(end, PARTS), SMALL_BUCKET_CHUNKS);
    int64_t fp32_end = round_up(model->fp32_chunks, topology.ranks);
    int64_t narrow_end = model->low_precision_gradients_end / topology.ranks * topology.ranks;
    /* Casts index with 32 bits. */
    bool can_narrow = sends_gradients && (most + topology.ranks) * CHUNK <= MAX_TENSOR_ELEMENTS;
    add_run(&buckets, fp32_end, most, wide, TYPE_F32);
    if (can_narrow && narrow_end > fp32_end)
        add_run(&buckets, narrow_end, most, low_precision, low_precision);
    add_run(&buckets, end, most, wide, low_precision);
    return buckets;
}

/* Sums go round a ring, which leaves each host once. Gradients go from every rank to every other,
 * so all of a host's ranks would share its link to the network. */
Buckets buckets_cut(const Model *model, Topology topology)
{
    Buckets sums = cut_for_wire(model, topology, false);
    if (topology.ranks == 1 || (topology.ranks > 2 && !topology.is_one_host))
        return sums;
    Buckets gradients = cut_for_wire(model, topology, true);
    return buckets_exchanged_bytes(&gradients) <= buckets_exchanged_bytes(&sums) ? gradients : sums;
}

Buckets buckets_whole(const Model *model, Topology topology)
{
    Bucket whole = {{0, round_up(model->chunks, topology.ranks)}, TYPE_I64, TYPE_F32};
    return (Buckets){topology, .at = {whole}, .count = 1};
}

Range buckets_slice(const Buckets *buckets, int bucket, int rank)
{
    Range chunks = buckets->at[bucket].chunks;
    int64_t slice = chunks.count / buckets->topology.ranks;
    return (Range){chunks.first + rank * slice, slice};
}

int64_t buckets_sends(const Buckets *buckets)
{
    return buckets->sends_gradients ? buckets->topology.micro_batches : 1;
}

int64_t buckets_exchanged_bytes(const Buckets *buckets)
{
    int64_t bytes = 0;
    for (const Bucket *bucket = buckets->at; bucket < buckets->at + buckets->count; bucket++) {
        int64_t there = buckets_sends(buckets) * type_bytes(bucket->gradient_type);
        bytes += bucket->chunks.count * CHUNK * (there + type_bytes(bucket->weight_type));
    }
    return bytes;
}

/* How many buckets, from the first, cover those of the values that lie in one of `regions`. */
static int buckets_covering(const Buckets *buckets, Value *const *values, int count,
                            unsigned regions)
{
    int covering = 0;
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        if (!value || !(regions & BIT(value->region)))
            continue;
        int64_t end = value->offset / type_bytes(value->shape.type) + shape_elements(value->shape);
        while (covering < buckets->count && buckets->at[covering].chunks.first * CHUNK < end)
            covering++;
    }
    return covering;
}

/* For each node, the buckets that have gradients to come after it. The first bucket stays among
 * them to the end, so that the last stage completes one. */
static int *count_pending(Arena *arena, const Buckets *buckets, const Graph *graph)
{
    int *pending = ARENA_NEW(arena, int, graph->node_count);
    for (int n = graph->node_count - 1; n > 0; n--) {
        int written =
            buckets_covering(buckets, graph->nodes[n]->out, MAX_OUTPUTS, BIT(REGION_GRADIENTS));
        pending[n - 1] = (int)larger(larger(pending[n], written), 1);
    }
    return pending;
}

int buckets_cut_graph(Stage stages[MAX_STAGES], const Buckets *buckets, const Graph *graph)
{
    ScratchArena arena = {0};
    const int *pending = count_pending(&arena, buckets, graph);
    const unsigned weights = BIT(REGION_WEIGHTS) | BIT(REGION_LOW_PRECISION);
    Stage *stage = stages;
    *stage = (Stage){0};
    int read = 0;
    int incomplete = buckets->count;
    for (int n = 0; n < graph->node_count; n++) {
        int needed = buckets_covering(buckets, graph->nodes[n]->in, MAX_INPUTS, weights);
        if (stage->completes.count || (read && needed > read))
            *++stage = (Stage){.nodes = {n, 0}};
        if (needed > read) {
            stage->reads = (Range){read, needed - read};
            read = needed;
        }
        stage->nodes.count++;
        if (pending[n] < incomplete) {
            stage->completes = (Range){pending[n], incomplete - pending[n]};
            incomplete = pending[n];
        }
    }
    return (int)(stage - stages) + 1;
}
