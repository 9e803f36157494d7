#include "train/profile/profiler.h"

#include <math.h>
#include <string.h>

enum { WARMING_STEPS = 2 };

/* The first rows are the TimeUses, with whatever no other row takes from them. */
enum { ROW_REDUCTION = TIME_USES, FIXED_ROWS };

static const char *const fixed_names[FIXED_ROWS] = {
    [TIME_INPUT] = "input",
    [TIME_COMPUTE] = "between calls",
    [TIME_COMMUNICATION] = "sharing weights",
    [TIME_WAITING] = "waiting",
    [TIME_UPDATE] = "between steps",
    [ROW_REDUCTION] = "reduction",
};

typedef struct ProfilerPiece {
    Program *program;
    const Node *node; /* NULL outside the graph */
    double bytes;
    int row;
} ProfilerPiece;

struct Profiler {
    Arena *arena;
    const Job *job;
    Profile profile;
    int *node_rows; /* 0 until a node has one */
    Timer *timer;
    double *seconds; /* of each row, as the timer counts them */
    int64_t first_step;
    bool counting;
    Occupancy occupancy;
};

static int find_row(Profiler *profiler, const char *name, const char *shapes, Promise promise)
{
    Profile *profile = &profiler->profile;
    for (int i = 0; i < profile->row_count; i++)
        if (strcmp(profile->rows[i].name, name) == 0 &&
            strcmp(profile->rows[i].shapes, shapes) == 0)
            return i;
    ProfileRow row = {name, shapes, .promise = promise};
    ARENA_APPEND(profiler->arena, profile->rows, profile->row_count, row);
    return profile->row_count - 1;
}

static const Graph *top_graph(const Profiler *profiler)
{
    const Model *model = &profiler->job->model;
    return model->training[model->length_buckets.count - 1];
}

bool profiler_new(Profiler **made, Arena *arena, const Job *job, ProcessGroup *group, Error *err)
{
    Profiler *profiler = *made = ARENA_NEW(arena, Profiler, 1);
    *profiler = (Profiler){.arena = arena, .job = job};
    profiler->node_rows = ARENA_NEW(arena, int, top_graph(profiler)->node_count);
    for (int i = 0; i < FIXED_ROWS; i++)
        find_row(profiler, fixed_names[i], "", i == ROW_REDUCTION ? PROMISE_REDUCTION : 0);
    return peak_measure(&profiler->profile.peak, job, group, err);
}

/* Vectors are left out, and repeats: they follow from the rest. */
static const char *list_shapes(Arena *arena, Value *const *values, int count)
{
    const char *text = "";
    const Value *last = NULL;
    for (int i = 0; i < count; i++) {
        if (!values[i] ||
            (last && (values[i]->shape.rank < 2 || shape_equal(values[i]->shape, last->shape))))
            continue;
        text =
            arena_format(arena, "%s%s%s", text, last ? " " : "", shape_text(values[i]->shape).text);
        last = values[i];
    }
    return text;
}

static const char *shapes_text(Arena *arena, const Node *node)
{
    ShortText details = node->op->describe ? node->op->describe(node) : (ShortText){""};
    return arena_format(arena, "%s -> %s%s%s", list_shapes(arena, node->in, MAX_INPUTS),
                        list_shapes(arena, node->out, MAX_OUTPUTS), *details.text ? ", " : "",
                        details.text);
}

/* A layer's nodes, with their gradients and recomputed copies, point to one name. */
static bool has_layer(const ProfileRow *row, const char *scope)
{
    for (int i = 0; i < row->layer_count; i++)
        if (row->layers[i] == scope)
            return true;
    return false;
}

static int row_of_node(Profiler *profiler, int index)
{
    int *found = &profiler->node_rows[index];
    if (*found)
        return *found;
    const Node *node = top_graph(profiler)->nodes[index];
    *found = find_row(profiler, node->label, shapes_text(profiler->arena, node), PROMISE_NONE);
    ProfileRow *row = &profiler->profile.rows[*found];
    if (*node->scope && !has_layer(row, node->scope))
        ARENA_APPEND(profiler->arena, row->layers, row->layer_count, node->scope);
    return *found;
}

static Promise promise_of(KernelId kernel)
{
    if (kernel == KERNEL_ACCUMULATE || kernel == KERNEL_ADD_STATS)
        return PROMISE_ACCUMULATION;
    return kernel == KERNEL_OVERFLOW_CHECK || kernel == KERNEL_DEQUANTIZE ? PROMISE_RESOLUTION
                                                                          : PROMISE_NONE;
}

bool profiled_program_compile(ProfiledProgram *program, Profiler *profiler, Device *device,
                              int length_bucket, const Call *calls, int count, Error *err)
{
    if (!profiler)
        return device->backend->compile(&program->whole, device, calls, count, err);
    *program = (ProfiledProgram){.pieces = ARENA_NEW(profiler->arena, ProfilerPiece, count),
                                 .count = count};
    for (int i = 0; i < count; i++) {
        const Call *call = &calls[i];
        ProfilerPiece *piece = &program->pieces[i];
        piece->bytes = (double)call_bytes(call);
        if (call->node) {
            piece->node = profiler->job->model.training[length_bucket]->nodes[call->node - 1];
            piece->row = row_of_node(profiler, call->node - 1);
        } else {
            piece->row =
                find_row(profiler, kernel_name(call->kernel), "", promise_of(call->kernel));
        }
        if (!device->backend->compile(&piece->program, device, call, 1, err))
            return false;
    }
    return true;
}

static void count_effort(Profiler *profiler, const ProfilerPiece *piece)
{
    Effort *effort = &profiler->profile.rows[piece->row].effort;
    effort->calls++;
    effort->bytes += piece->bytes;
    if (piece->node)
        effort->flops += node_needed_flops(piece->node, &profiler->occupancy);
}

bool profiled_program_run(const ProfiledProgram *program, Profiler *profiler, Device *device,
                          Error *err)
{
    if (!profiler)
        return device->backend->run(device, program->whole, err);
    for (int i = 0; i < program->count; i++) {
        const ProfilerPiece *piece = &program->pieces[i];
        if (profiler->counting)
            count_effort(profiler, piece);
        if (!timer_charge(profiler->timer, piece->row, profiler->profile.rows[piece->row].name,
                          err) ||
            !device->backend->run(device, piece->program, err))
            return false;
    }
    return timer_end_charge(profiler->timer, err);
}

void profiler_begin(Profiler *profiler, Timer *timer, int64_t step)
{
    const Job *job = profiler->job;
    int64_t end = job_pauses(job, job->pause_step) ? job->pause_step : job->timeline.steps;
    profiler->timer = timer;
    profiler->first_step = step + smaller(WARMING_STEPS, larger(end - step, 0) / 2);
    profiler->seconds = ARENA_NEW(profiler->arena, double, profiler->profile.row_count);
    timer_keep_accounts(timer, profiler->seconds, profiler->first_step);
}

void profiler_see_micro_batch(Profiler *profiler, const void *batch)
{
    if (!profiler)
        return;
    const Model *model = &profiler->job->model;
    const MicroBatchHeader *place = batch;
    profiler->counting = place->step >= profiler->first_step;
    profiler->occupancy = batch_occupancy(&model->batch, batch,
                                          model->length_buckets.capacities[place->length_bucket]);
}

bool profiler_begin_reduction(Profiler *profiler, Error *err)
{
    return !profiler || profiler->job->placement.devices == 1 ||
           timer_charge(profiler->timer, ROW_REDUCTION, fixed_names[ROW_REDUCTION], err);
}

/* As in times_mean, what a device spends in a collective beyond the least of any is waiting. */
static bool average_row(Profiler *profiler, int index, double *waiting, Error *err)
{
    Effort *effort = &profiler->profile.rows[index].effort;
    effort->seconds = profiler->seconds[index];
    const void *gathered;
    if (!timer_gather(&gathered, profiler->timer, effort, sizeof *effort, err))
        return false;
    int devices = profiler->job->placement.devices;
    double steps = (double)larger(profiler->profile.steps, 1), least = INFINITY;
    *effort = (Effort){0};
    for (const Effort *each = gathered; each < (const Effort *)gathered + devices; each++) {
        effort->calls += each->calls / steps / devices;
        effort->seconds += each->seconds / steps / devices;
        effort->flops += each->flops / steps / devices;
        effort->bytes += each->bytes / steps / devices;
        least = fmin(least, each->seconds / steps);
    }
    if (index == TIME_COMMUNICATION || index == ROW_REDUCTION) {
        *waiting += fmax(effort->seconds - least, 0);
        effort->seconds = least;
    }
    return true;
}

static bool average_peak(Profiler *profiler, Error *err)
{
    Peak *peak = &profiler->profile.peak;
    const void *gathered;
    if (!timer_gather(&gathered, profiler->timer, peak, sizeof *peak, err))
        return false;
    int devices = profiler->job->placement.devices;
    *peak = (Peak){0};
    for (const Peak *each = gathered; each < (const Peak *)gathered + devices; each++) {
        peak->flops += each->flops / devices;
        peak->bytes += each->bytes / devices;
    }
    return true;
}

bool profiler_finish(const Profile **profile, Profiler *profiler, int64_t end, Error *err)
{
    *profile = &profiler->profile;
    profiler->profile.steps = larger(end - profiler->first_step, 0);
    double waiting = 0;
    for (int i = 0; i < profiler->profile.row_count; i++)
        if (!average_row(profiler, i, &waiting, err))
            return false;
    profiler->profile.rows[TIME_WAITING].effort.seconds += waiting;
    return average_peak(profiler, err);
}
