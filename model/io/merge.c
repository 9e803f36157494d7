#include "model/io/merge.h"

/* W += scale * B A, a row of the update at a time. */
static void merge_adapter(Snapshot *snapshot, const Model *model, Adapter adapter)
{
    const Weight *weights = &model->weights[adapter.weight];
    float *w = snapshot_values(snapshot, &weights[0]);
    const float *a = snapshot_values(snapshot, &weights[1]); /* [rank, inputs] */
    const float *b = snapshot_values(snapshot, &weights[2]); /* [features, rank] */
    int64_t rank = weights[1].shape.dims[0], inputs = weights[1].shape.dims[1];
    int64_t features = weights[2].shape.dims[0];
    ScratchArena arena = {0};
    float *row = ARENA_NEW(&arena, float, inputs);
    for (int64_t f = 0; f < features; f++) {
        memset(row, 0, inputs * sizeof *row);
        for (int64_t r = 0; r < rank; r++) {
#pragma omp simd
            for (int64_t i = 0; i < inputs; i++)
                row[i] += b[f * rank + r] * a[r * inputs + i];
        }
        for (int64_t i = 0; i < inputs; i++)
            w[adapter.is_transposed ? i * features + f : f * inputs + i] +=
                model->lora.scale * row[i];
    }
}

void merge_adapters(Model *model, Snapshot *snapshot)
{
    for (int i = 0; i < model->lora.count; i++)
        merge_adapter(snapshot, model, model->lora.adapters[i]);
    int kept = 0;
    for (int w = 0; w < model->weight_count; w++)
        if (!model->weights[w].is_adapter)
            model->weights[kept++] = model->weights[w];
    model->weight_count = kept;
    model->has_lora = false;
    model->lora = (Lora){0};
    model->meta.base = NULL;
}
