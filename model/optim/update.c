#include "model/optim/update.h"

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

static Tensor step_stats_tensor(const UpdateMemory *memory, int64_t measures)
{
    return vector(memory->step_stats, TYPE_U8, (Range){0, step_stats_bytes(measures)});
}

static Tensor micro_batches_tensor(Addends addends)
{
    if (!addends.micro_batches)
        return (Tensor){0};
    int64_t row = addends.micro_batches > 1 ? addends.stride : addends.chunks.count * CHUNK;
    return (Tensor){addends.gradients + addends.chunks.first * CHUNK,
                    SHAPE(TYPE_F32, addends.micro_batches, row)};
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
                  {micro_batches_tensor(addends), state_tensor(memory), lengths},
                  {sum_tensor(addends), step_stats_tensor(memory, model->stat_count)}};
}

Call update_step_stats_call(const UpdateMemory *memory, int64_t measures)
{
    return (Call){.kernel = KERNEL_ADD_STATS,
                  NULL,
                  {vector(memory->stats, TYPE_F32, (Range){0, measures})},
                  {step_stats_tensor(memory, measures)}};
}

static void add_call(UpdatePhase *phase, Call call)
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
    Tensor state, gradients, weights, low_precision, decays, optimizer_state[MAX_OPTIMIZER_STATES];
} Slice;

static void add_unscaling(UpdatePhase *phase, const Optimizer *optimizer,
                          const UpdateMemory *memory, const Slice *slice, Addends addends)
{
    Tensor lengths = vector(memory->tables.lengths, TYPE_U16, slice->chunks);
    Tensor squared_norms = vector(memory->squared_norms, TYPE_F64, slice->chunks);
    Tensor step_stats = step_stats_tensor(memory, METRIC_COUNT);
    add_call(phase,
             (Call){.kernel = KERNEL_UNSCALE,
                    &optimizer->overflow_check,
                    {micro_batches_tensor(addends), slice->state, lengths, sum_tensor(addends)},
                    {slice->gradients, squared_norms, step_stats}});
    phase->squared_norms = memory->squared_norms;
    phase->squared_norms_per_chunk = 1;
}

static void add_judging(UpdatePhase *phase, const Optimizer *optimizer, const UpdateMemory *memory)
{
    Range measures = {0, optimizer->model->stat_count};
    Tensor state = state_tensor(memory);
    Tensor step_stats = step_stats_tensor(memory, measures.count);
    Tensor momentum = vector(memory->tables.momentum, TYPE_F32, measures);
    add_call(
        phase,
        (Call){.kernel = KERNEL_OVERFLOW_CHECK, &optimizer->overflow_check, {step_stats}, {state}});
    if (measures.count > METRIC_COUNT)
        add_call(phase, (Call){.kernel = KERNEL_RUNNING_STATISTICS,
                               &optimizer->running,
                               {step_stats, momentum, state},
                               {vector(memory->running, TYPE_F32, measures)}});
    /* Only the model's own chunks: how many pad the last range depends on the device count. */
    Tensor squared_norms =
        vector(memory->squared_norms, TYPE_F64, (Range){0, optimizer->model->chunks});
    add_call(phase, (Call){.kernel = KERNEL_CLIP, &optimizer->clip, {squared_norms}, {state}});
}

/* Fills the rest of one phase, and the next. */
static void add_trusted_step(UpdatePhase *phases, const Optimizer *optimizer,
                             const UpdateMemory *memory, const Slice *slice)
{
    bool is_lamb = optimizer->settings->type == OPTIMIZER_LAMB;
    const Tensor none = {0};
    Tensor squared_norms = pairs(memory->trust_squared_norms, TYPE_F64, slice->chunks);
    add_call(&phases[0],
             (Call){.kernel = KERNEL_DIRECTION,
                    &optimizer->adamw,
                    {slice->decays, slice->state, slice->weights},
                    {slice->gradients, squared_norms, is_lamb ? slice->optimizer_state[0] : none,
                     slice->optimizer_state[1]}});
    phases[0].squared_norms = memory->trust_squared_norms;
    phases[0].squared_norms_per_chunk = TRUST_SQUARED_NORMS_PER_CHUNK;

    Range all = {0, optimizer->model->chunks};
    Tensor spans = pairs(memory->tables.spans, TYPE_I32, (Range){0, optimizer->trusted_tensors});
    if (optimizer->trusted_tensors)
        add_call(&phases[1], (Call){.kernel = KERNEL_TRUST,
                                    &optimizer->trust,
                                    {pairs(memory->trust_squared_norms, TYPE_F64, all), spans},
                                    {vector(memory->tables.trust, TYPE_F32, all)}});
    Tensor trust = vector(memory->tables.trust, TYPE_F32, slice->chunks);
    add_call(&phases[1], (Call){.kernel = KERNEL_SGD,
                                &optimizer->sgd,
                                {slice->gradients, slice->decays, slice->state, trust},
                                {slice->weights, is_lamb ? none : slice->optimizer_state[0], none,
                                 slice->low_precision}});
}

static Tensor low_precision_tensor(const UpdateMemory *memory, const Model *model, Range chunks)
{
    int64_t first = larger(chunks.first, model->fp32_chunks);
    Range narrow = {first, chunks.first + chunks.count - first};
    return vector(narrow.count > 0 ? memory->low_precision : NULL, TYPE_BF16, elements_of(narrow));
}

int update_phases(UpdatePhase phases[MAX_PHASES], const Optimizer *optimizer,
                  const UpdateMemory *memory, Addends addends)
{
    Range chunks = addends.chunks;
    Range range = elements_of(chunks);
    Range slot = {0, range.count};
    Slice slice = {chunks,
                   state_tensor(memory),
                   vector(memory->gradients, TYPE_F32, range),
                   vector(memory->weights, TYPE_F32, range),
                   low_precision_tensor(memory, optimizer->model, chunks),
                   vector(memory->tables.decays, TYPE_U8, chunks),
                   {vector(memory->optimizer_state[0], TYPE_F32, slot),
                    vector(memory->optimizer_state[1], TYPE_F32, slot)}};
    memset(phases, 0, MAX_PHASES * sizeof *phases);
    add_unscaling(&phases[0], optimizer, memory, &slice, addends);
    add_judging(&phases[1], optimizer, memory);
    if (optimizer->uses_trust) {
        add_trusted_step(&phases[1], optimizer, memory, &slice);
        return 3;
    }
    bool is_sgd = optimizer->settings->type == OPTIMIZER_SGD;
    add_call(&phases[1], (Call){.kernel = is_sgd ? KERNEL_SGD : KERNEL_ADAMW,
                                is_sgd ? (const void *)&optimizer->sgd : &optimizer->adamw,
                                {slice.gradients, slice.decays, slice.state},
                                {slice.weights, slice.optimizer_state[0], slice.optimizer_state[1],
                                 slice.low_precision}});
    return 2;
}
