#include "model/update.h"

static Tensor vector(void *data, DataType type, Range range)
{
    if (!data)
        return (Tensor){0};
    return (Tensor){(char *)data + range.first * type_bytes(type), SHAPE(type, range.count)};
}

static Range elements_of(Range chunks)
{
    return (Range){chunks.first * CHUNK, chunks.count * CHUNK};
}

static Tensor state_tensor(const UpdateMemory *memory)
{
    return vector(memory->state, TYPE_U8, (Range){0, sizeof(StepState)});
}

static Tensor tally_tensor(const UpdateMemory *memory, int64_t measures)
{
    return vector(memory->tally, TYPE_U8, (Range){0, tally_bytes(measures)});
}

static Tensor shards_tensor(Addends addends)
{
    if (!addends.shards)
        return (Tensor){0};
    int64_t row = addends.shards > 1 ? addends.stride : addends.chunks.count * CHUNK;
    return (Tensor){addends.gradients + addends.chunks.first * CHUNK,
                    SHAPE(TYPE_F32, addends.shards, row)};
}

static Tensor sum_tensor(Addends addends)
{
    return vector(addends.sum, TYPE_I64, (Range){0, addends.chunks.count * CHUNK});
}

Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Addends addends,
                            bool overwrite)
{
    static const AccumulateParameters parameters[] = {{false}, {true}};
    Tensor lengths = vector(memory->tables.lengths, TYPE_U16, addends.chunks);
    return (Call){.kernel = KERNEL_ACCUMULATE,
                  &parameters[overwrite],
                  {shards_tensor(addends), state_tensor(memory), lengths},
                  {sum_tensor(addends), tally_tensor(memory, model->measures)}};
}

Call update_tally_call(const UpdateMemory *memory, int64_t measures)
{
    return (Call){.kernel = KERNEL_TALLY,
                  NULL,
                  {vector(memory->measures, TYPE_F32, (Range){0, measures})},
                  {tally_tensor(memory, measures)}};
}

static void add_call(Phase *phase, Call call)
{
    phase->calls[phase->count++] = call;
}

static Tensor pairs(void *data, DataType type, Range rows)
{
    return (Tensor){(char *)data + rows.first * 2 * type_bytes(type), SHAPE(type, rows.count, 2)};
}

/* The tensors of one range of chunks. */
typedef struct Slice {
    Range chunks;
    Tensor state, gradients, weights, working, decays, slots[MAX_SLOTS];
} Slice;

static void add_resolving(Phase *phase, const Optimizer *optimizer, const UpdateMemory *memory,
                          const Slice *slice, Addends addends)
{
    Tensor lengths = vector(memory->tables.lengths, TYPE_U16, slice->chunks);
    Tensor squares = vector(memory->squares, TYPE_F64, slice->chunks);
    Tensor tally = tally_tensor(memory, METRIC_COUNT);
    add_call(phase, (Call){.kernel = KERNEL_RESOLVE,
                           &optimizer->verdict,
                           {shards_tensor(addends), slice->state, lengths, sum_tensor(addends)},
                           {slice->gradients, squares, tally}});
    phase->squares = memory->squares;
    phase->squares_per_chunk = 1;
}

static void add_judging(Phase *phase, const Optimizer *optimizer, const UpdateMemory *memory)
{
    Range measures = {0, optimizer->model->measures};
    Tensor state = state_tensor(memory);
    Tensor tally = tally_tensor(memory, measures.count);
    Tensor momentum = vector(memory->tables.momentum, TYPE_F32, measures);
    add_call(phase, (Call){.kernel = KERNEL_VERDICT, &optimizer->verdict, {tally}, {state}});
    if (measures.count > METRIC_COUNT)
        add_call(phase, (Call){.kernel = KERNEL_RUNNING_STATISTICS,
                               &optimizer->running,
                               {tally, momentum, state},
                               {vector(memory->running, TYPE_F32, measures)}});
    /* Only the model's own chunks: how many pad the last range depends on the device count. */
    Tensor squares = vector(memory->squares, TYPE_F64, (Range){0, optimizer->model->chunks});
    add_call(phase, (Call){.kernel = KERNEL_CLIP, &optimizer->clip, {squares}, {state}});
}

/* Fills the rest of one phase, and the next. */
static void add_trusted_step(Phase *phases, const Optimizer *optimizer, const UpdateMemory *memory,
                             const Slice *slice)
{
    bool is_lamb = optimizer->settings->type == OPTIMIZER_LAMB;
    const Tensor none = {0};
    Tensor squares = pairs(memory->trust_squares, TYPE_F64, slice->chunks);
    add_call(&phases[0], (Call){.kernel = KERNEL_DIRECTION,
                                &optimizer->adamw,
                                {slice->decays, slice->state, slice->weights},
                                {slice->gradients, squares, is_lamb ? slice->slots[0] : none,
                                 slice->slots[1]}});
    phases[0].squares = memory->trust_squares;
    phases[0].squares_per_chunk = TRUST_SQUARES_PER_CHUNK;

    Range all = {0, optimizer->model->chunks};
    Tensor spans = pairs(memory->tables.spans, TYPE_I32, (Range){0, optimizer->trusted_tensors});
    if (optimizer->trusted_tensors)
        add_call(&phases[1], (Call){.kernel = KERNEL_TRUST,
                                    &optimizer->trust,
                                    {pairs(memory->trust_squares, TYPE_F64, all), spans},
                                    {vector(memory->tables.trust, TYPE_F32, all)}});
    Tensor trust = vector(memory->tables.trust, TYPE_F32, slice->chunks);
    add_call(&phases[1],
             (Call){.kernel = KERNEL_SGD,
                    &optimizer->sgd,
                    {slice->gradients, slice->decays, slice->state, trust},
                    {slice->weights, is_lamb ? none : slice->slots[0], none, slice->working}});
}

static Tensor working_tensor(const UpdateMemory *memory, const Model *model, Range chunks)
{
    int64_t first = larger(chunks.first, model->wide_chunks);
    Range narrow = {first, chunks.first + chunks.count - first};
    return vector(narrow.count > 0 ? memory->working : NULL, TYPE_BF16, elements_of(narrow));
}

int update_phases(Phase phases[MAX_PHASES], const Optimizer *optimizer, const UpdateMemory *memory,
                  Addends addends)
{
    Range chunks = addends.chunks;
    Range range = elements_of(chunks);
    Range slot = {0, range.count};
    Slice slice = {
        chunks,
        state_tensor(memory),
        vector(memory->gradients, TYPE_F32, range),
        vector(memory->weights, TYPE_F32, range),
        working_tensor(memory, optimizer->model, chunks),
        vector(memory->tables.decays, TYPE_U8, chunks),
        {vector(memory->slots[0], TYPE_F32, slot), vector(memory->slots[1], TYPE_F32, slot)}};
    memset(phases, 0, MAX_PHASES * sizeof *phases);
    add_resolving(&phases[0], optimizer, memory, &slice, addends);
    add_judging(&phases[1], optimizer, memory);
    if (optimizer->uses_trust) {
        add_trusted_step(&phases[1], optimizer, memory, &slice);
        return 3;
    }
    bool is_sgd = optimizer->settings->type == OPTIMIZER_SGD;
    add_call(&phases[1], (Call){.kernel = is_sgd ? KERNEL_SGD : KERNEL_ADAMW,
                                is_sgd ? (const void *)&optimizer->sgd : &optimizer->adamw,
                                {slice.gradients, slice.decays, slice.state},
                                {slice.weights, slice.slots[0], slice.slots[1], slice.working}});
    return 2;
}
