#include "train/buckets.h"

#include "kernels/update.h"

/* Half a megabyte on the wire: below this, a collective's latency outweighs its bytes. */
enum { MIN_BUCKET_CHUNKS = 64 };

/* The end of the last weight whose gradient is still to come after each node. */
static int64_t *find_pending_chunks(Arena *arena, const Graph *graph)
{
    int64_t *pending = ARENA_NEW(arena, int64_t, graph->node_count);
    for (int n = graph->node_count - 1; n > 0; n--) {
        pending[n - 1] = pending[n];
        for (int i = 0; i < MAX_OUTPUTS; i++) {
            const Value *out = graph->nodes[n]->out[i];
            if (out && out->region == REGION_GRADIENTS)
                pending[n - 1] =
                    larger(pending[n - 1],
                           divide_up(out->offset + shape_bytes(out->shape), CHUNK * sizeof(float)));
        }
    }
    return pending;
}

int buckets_cut(GradientBucket buckets[MAX_BUCKETS], const Model *model, int64_t chunks, int most)
{
    const Graph *graph = model->training[0];
    ScratchArena arena = {0};
    const int64_t *pending = find_pending_chunks(&arena, graph);
    int64_t least = larger(MIN_BUCKET_CHUNKS, model->chunks / most);
    int count = 0;
    int first_node = 0;
    for (int n = 0; n < graph->node_count; n++) {
        bool is_last = n == graph->node_count - 1;
        bool is_full = pending[n] > 0 && smaller(chunks, model->chunks) - pending[n] >= least;
        if (is_last || (is_full && count < most - 1)) {
            buckets[count++] = (GradientBucket){{first_node, n + 1 - first_node},
                                                {pending[n], chunks - pending[n]}};
            first_node = n + 1;
            chunks = pending[n];
        }
    }
    return count;
}
