#include "model/optim/update.h"

#include <assert.h>

Tensor update_vector(void *data, DataType type, Range range)
{
    if (!data)
        return (Tensor){0};
    return (Tensor){(char *)data + range.first * type_bytes(type), SHAPE(type, range.count)};
}

Tensor update_pairs(void *data, DataType type, Range rows)
{
    return (Tensor){(char *)data + rows.first * 2 * type_bytes(type), SHAPE(type, rows.count, 2)};
}

static Range elements_of(Range chunks)
{
    return (Range){chunks.first * CHUNK, chunks.count * CHUNK};
}

static Tensor state_tensor(const UpdateMemory *memory)
{
    return update_vector(memory->state, TYPE_U8, (Range){0, sizeof(StepState)});
}

static Tensor step_stats_tensor(const UpdateMemory *memory, int64_t stat_count)
{
    return update_vector(memory->step_stats, TYPE_U8, (Range){0, step_stats_bytes(stat_count)});
}

static Tensor micro_batches_tensor(Addends addends)
{
    if (!addends.micro_batches)
        return (Tensor){0};
    int64_t row = addends.micro_batches > 1 ? addends.stride : addends.chunks.count * CHUNK;
    return (Tensor){addends.gradients, SHAPE(TYPE_F32, addends.micro_batches, row)};
}

static Tensor sum_tensor(Addends addends)
{
    return update_vector(addends.sum, TYPE_I64, (Range){0, addends.chunks.count * CHUNK});
}

Call update_accumulate_call(const UpdateMemory *memory, const Model *model, Addends addends,
                            bool overwrite)
{
    static const AccumulateParameters parameters[] = {{false}, {true}};
    Tensor lengths = update_vector(memory->tables.lengths, TYPE_U16, addends.chunks);
    return (Call){.kernel = KERNEL_ACCUMULATE,
                  &parameters[overwrite],
                  {micro_batches_tensor(addends), state_tensor(memory), lengths},
                  {sum_tensor(addends), step_stats_tensor(memory, model->stat_count)}};
}

Call update_step_stats_call(const UpdateMemory *memory, int64_t stat_count)
{
    return (Call){.kernel = KERNEL_ADD_STATS,
                  NULL,
                  {update_vector(memory->stats, TYPE_F32, (Range){0, stat_count})},
                  {step_stats_tensor(memory, stat_count)}};
}

void update_add_call(Update *update, Call call)
{
    assert(update->phase->count < MAX_PHASE_CALLS);
    update->phase->calls[update->phase->count++] = call;
}

void update_end_phase(Update *update, double *squared_norms, int per_chunk)
{
    update->phase->squared_norms = squared_norms;
    update->phase->squared_norms_per_chunk = per_chunk;
    update->phase++;
}

void update_add_elementwise_step(Update *update)
{
    KernelId kernel = optimizer_kind(update->optimizer->settings)->kernel;
    for (int i = 0; i < update->slice_count; i++) {
        const UpdateSlice *slice = &update->slices[i];
        const Tensor *own = slice->optimizer_state;
        update_add_call(update, (Call){.kernel = kernel,
                                       update->optimizer->parameters,
                                       {slice->gradients, slice->rates, update->state},
                                       {slice->weights, own[0], own[1], slice->low_precision}});
    }
}

static void add_dequantize(Update *update, const UpdateSlice *slice, Addends addends)
{
    const UpdateMemory *memory = update->memory;
    Tensor lengths = update_vector(memory->tables.lengths, TYPE_U16, slice->chunks);
    Tensor squared_norms = update_vector(memory->squared_norms, TYPE_F64, slice->chunks);
    update_add_call(
        update, (Call){.kernel = KERNEL_DEQUANTIZE,
                       &update->optimizer->overflow_check,
                       {micro_batches_tensor(addends), update->state, lengths, sum_tensor(addends)},
                       {slice->gradients, squared_norms, step_stats_tensor(memory, METRIC_COUNT)}});
}

static void add_overflow_check_and_clip(Update *update)
{
    const Optimizer *optimizer = update->optimizer;
    const UpdateMemory *memory = update->memory;
    Range stats = {0, optimizer->model->stat_count};
    Tensor state = update->state;
    Tensor step_stats = step_stats_tensor(memory, stats.count);
    Tensor momentum = update_vector(memory->tables.momentum, TYPE_F32, stats);
    update_add_call(
        update,
        (Call){.kernel = KERNEL_OVERFLOW_CHECK, &optimizer->overflow_check, {step_stats}, {state}});
    if (stats.count > METRIC_COUNT)
        update_add_call(update, (Call){.kernel = KERNEL_RUNNING_STATISTICS,
                                       &optimizer->running,
                                       {step_stats, momentum, state},
                                       {update_vector(memory->running, TYPE_F32, stats)}});
    /* Only the model's own chunks: how many pad the last range depends on the device count. */
    Tensor norms =
        update_vector(memory->squared_norms, TYPE_F64, (Range){0, optimizer->model->chunks});
    update_add_call(update, (Call){.kernel = KERNEL_CLIP, &optimizer->clip, {norms}, {state}});
}

static Tensor low_precision_tensor(const UpdateMemory *memory, const Model *model, Range chunks)
{
    int64_t first = larger(chunks.first, model->fp32_chunks);
    Range copied = {first, chunks.first + chunks.count - first};
    return update_vector(copied.count > 0 ? memory->low_precision : NULL, model->activation_type,
                         elements_of(copied));
}

/* `earlier_chunks` are those of the slices before it. */
static UpdateSlice slice_of(const Update *update, Range chunks, int64_t earlier_chunks)
{
    const UpdateMemory *memory = update->memory;
    UpdateSlice slice = {
        .chunks = chunks,
        .gradients = update_vector(memory->gradients, TYPE_F32, elements_of(chunks)),
        .weights = update_vector(memory->weights, TYPE_F32, elements_of(chunks)),
        .low_precision = low_precision_tensor(memory, update->optimizer->model, chunks),
        .rates = update_pairs(memory->tables.rates, TYPE_F64, chunks),
    };
    Range packed = elements_of((Range){earlier_chunks, chunks.count});
    int count = update->optimizer->state_count;
    if (update->optimizer->has_ema)
        slice.average = update_vector(memory->optimizer_state[--count], TYPE_F32, packed);
    for (int i = 0; i < count; i++)
        slice.optimizer_state[i] = update_vector(memory->optimizer_state[i], TYPE_F32, packed);
    return slice;
}

static Update update_of(const Optimizer *optimizer, const UpdateMemory *memory,
                        const Addends *slices, int slice_count)
{
    Update update = {optimizer, memory, .state = state_tensor(memory), .slice_count = slice_count};
    int64_t earlier_chunks = 0;
    for (int i = 0; i < slice_count; i++) {
        update.slices[i] = slice_of(&update, slices[i].chunks, earlier_chunks);
        earlier_chunks += slices[i].chunks.count;
    }
    return update;
}

static Tensor statistics_tensor(const Update *update, float *data)
{
    return update_vector(data, TYPE_F32, (Range){0, update->optimizer->model->stat_count});
}

static void add_ema(Update *update, Tensor average, Tensor values)
{
    update_add_call(update, (Call){.kernel = KERNEL_EMA, NULL, {values, update->state}, {average}});
}

static void add_averages(Update *update)
{
    const UpdateMemory *memory = update->memory;
    for (int i = 0; i < update->slice_count; i++)
        add_ema(update, update->slices[i].average, update->slices[i].weights);
    if (update->optimizer->model->has_batch_statistics)
        add_ema(update, statistics_tensor(update, memory->running_average),
                statistics_tensor(update, memory->running));
}

int update_phases(UpdatePhase phases[MAX_PHASES], const Optimizer *optimizer,
                  const UpdateMemory *memory, const Addends *slices, int slice_count)
{
    Update update = update_of(optimizer, memory, slices, slice_count);
    update.phase = memset(phases, 0, MAX_PHASES * sizeof *phases);
    for (int i = 0; i < slice_count; i++)
        add_dequantize(&update, &update.slices[i], slices[i]);
    update_end_phase(&update, memory->squared_norms, 1);
    add_overflow_check_and_clip(&update);
    optimizer_kind(optimizer->settings)->add_step(&update);
    if (optimizer->has_ema)
        add_averages(&update);
    return (int)(update.phase - phases) + 1;
}

static Call copy_call(Tensor to, Tensor from)
{
    return (Call){.kernel = KERNEL_CAST, .in = {from}, .out = {to}};
}

/* Returns the place of the next call. */
static Call *add_swap(Call *next, Tensor a, Tensor b, Tensor spare)
{
    *next++ = copy_call(spare, a);
    *next++ = copy_call(a, b);
    *next++ = copy_call(b, spare);
    return next;
}

int update_swap_calls(Call calls[MAX_SWAP_CALLS], const Optimizer *optimizer,
                      const UpdateMemory *memory, const Addends *slices, int slice_count)
{
    Update update = update_of(optimizer, memory, slices, slice_count);
    Call *next = add_swap(calls, statistics_tensor(&update, memory->running),
                          statistics_tensor(&update, memory->running_average),
                          statistics_tensor(&update, memory->stats));
    for (const UpdateSlice *slice = update.slices; slice < update.slices + slice_count; slice++) {
        next = add_swap(next, slice->weights, slice->average, slice->gradients);
        if (!slice->low_precision.data)
            continue;
        int64_t copied = shape_elements(slice->low_precision.shape);
        Range last = {slice->chunks.count * CHUNK - copied, copied};
        *next++ =
            copy_call(slice->low_precision, update_vector(slice->weights.data, TYPE_F32, last));
    }
    return (int)(next - calls);
}
