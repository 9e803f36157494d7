#include "parallel/placement.h"

#include <inttypes.h>

enum { BACKEND_AUTO, BACKEND_CPU, BACKEND_CUDA };
static const char *const backends[] = {"auto", "cpu", "cuda", NULL};

enum { MODE_THREADS, MODE_PROCESSES };
static const char *const modes[] = {"threads", "processes", NULL};

enum { TRANSPORT_AUTO, TRANSPORT_NCCL, TRANSPORT_HOST };
static const char *const transports[] = {"auto", "nccl", "host", NULL};

static const Field fields[] = {
    {FIELD(ParallelSettings, backend), .fallback = "auto", .choices = backends,
     .help =
         "auto takes CUDA where there is a GPU. A GPU that is present but unusable is an error."},
    {FIELD(ParallelSettings, mode), .fallback = "threads", .choices = modes,
     .help = "Whether each device has a thread or a process. Under mpirun or srun, each has the "
             "process that they start."},
    {FIELD(ParallelSettings, devices), .fallback = "auto", .word = "auto", .min = {CLOSED, 0},
     .max = {CLOSED, MAX_RANKS},
     .help =
         "How many GPUs or CPU cores, or which GPUs. auto takes all, up to one for each shard."},
    {FIELD(ParallelSettings, transport), .fallback = "auto", .choices = transports,
     .help = "What carries the sums. auto takes nccl between separate GPUs, and otherwise host."},
    {FIELD(ParallelSettings, timeout), .fallback = "600", .min = {CLOSED, 1},
     .help = "Seconds for which a rank may stall before the run fails. Loading and saving do not "
             "count."},
};

const Section parallel_section = {"parallel", "Where the run executes.",
                                  SECTION(ParallelSettings, fields)};

typedef struct Chooser {
    Placement *placement;
    const ParallelSettings *settings;
    bool planning;
    Warnings *warnings;
} Chooser;

/* Takes the message in `err` as something that this machine lacks. */
static bool lacking(const Chooser *chooser, const char *key, Error *err)
{
    if (!chooser->planning)
        return settings_refuse(err, &chooser->settings->origin, key, "%s", err->message);
    warnings_add(chooser->warnings, "this cannot run here: %s", err->message);
    return true;
}

static bool choose_backend(const Chooser *chooser, Error *err)
{
    Placement *placement = chooser->placement;
    Choice wanted = chooser->settings->backend;
    Survey survey = {0};
    placement->reason = "as parallel.backend says";
    if (wanted != BACKEND_CPU) {
        placement->backend = &cuda_backend;
        if (!cuda_backend.survey(&survey, err)) {
            error_append(err, "or set parallel.backend=cpu");
            return lacking(chooser, "backend", err);
        }
        placement->present = survey.devices;
        if (wanted == BACKEND_AUTO && survey.devices)
            placement->reason = "auto found a GPU";
        if (survey.devices)
            return true;
        if (wanted == BACKEND_CUDA) {
            error_set(err, ERROR_INPUT, "cuda needs a GPU: %s", survey.absence);
            return lacking(chooser, "backend", err);
        }
        placement->reason =
            arena_format(chooser->warnings->arena, "auto found no GPU: %s", survey.absence);
    }
    placement->backend = &cpu_backend;
    if (!cpu_backend.survey(&survey, err))
        return false;
    placement->present = survey.devices;
    return true;
}

static bool check_present(const Chooser *chooser, Error *err)
{
    const Placement *placement = chooser->placement;
    int present = placement->present;
    if (placement->backend->is_host) {
        if (placement->devices > present)
            warnings_add(chooser->warnings,
                         "%d devices share %d %s; the result is the same, but it comes no sooner",
                         placement->devices, present, present == 1 ? "core" : "cores");
        return true;
    }
    for (int rank = 0; present && rank < placement->devices; rank++) {
        int64_t ordinal = placement->ordinals ? placement->ordinals[rank] : rank;
        if (ordinal >= present) {
            error_set(err, ERROR_INPUT,
                      "there is no GPU %" PRId64 ", as only %d %s visible; ask for fewer, which "
                      "gives the same result, or check CUDA_VISIBLE_DEVICES",
                      ordinal, present, present == 1 ? "is" : "are");
            return lacking(chooser, "devices", err);
        }
    }
    return true;
}

static bool choose_devices(const Chooser *chooser, const BatchSettings *batch, Error *err)
{
    Placement *placement = chooser->placement;
    const Origin *origin = &chooser->settings->origin;
    Ordinals wanted = chooser->settings->devices;
    int64_t shards = batch_shards(batch);
    if (wanted.count == SETTING_WORD)
        wanted.count = smaller(larger(placement->present, 1), smaller(shards, MAX_RANKS));
    if (wanted.count < 1 || wanted.count > MAX_RANKS)
        return settings_refuse(err, origin, "devices",
                               "it takes 1 to %d devices; GPU 0 alone is written [0]", MAX_RANKS);
    if (wanted.count > batch->global)
        return settings_refuse(err, origin, "devices",
                               "%" PRId64 " devices are more than the %" PRId64
                               " samples of a step; raise batch.global",
                               wanted.count, batch->global);
    if (wanted.count > shards)
        return settings_refuse(err, origin, "devices",
                               "%" PRId64 " devices are more than the %" PRId64
                               " shards of a step; try batch.micro=%" PRId64,
                               wanted.count, shards,
                               largest_divisor(batch->global, batch->global / wanted.count));
    placement->devices = (int)wanted.count;
    placement->ordinals = wanted.ordinals;
    return check_present(chooser, err);
}

static bool ordinals_repeat(const Placement *placement)
{
    for (int rank = 0; placement->ordinals && rank < placement->devices; rank++)
        for (int earlier = 0; earlier < rank; earlier++)
            if (placement->ordinals[earlier] == placement->ordinals[rank])
                return true;
    return false;
}

static bool choose_transport(const Chooser *chooser, Error *err)
{
    Placement *placement = chooser->placement;
    Choice wanted = chooser->settings->transport;
    bool separate_gpus = !placement->backend->is_host && !ordinals_repeat(placement);
    if (wanted == TRANSPORT_NCCL && !separate_gpus)
        return settings_refuse(err, &chooser->settings->origin, "transport",
                               "nccl needs a GPU for each rank; use auto or host");
    placement->transport = &host_transport;
    if (wanted == TRANSPORT_HOST || !separate_gpus ||
        (wanted == TRANSPORT_AUTO && placement->devices == 1))
        return true;
    placement->transport = &nccl_transport;
    if (!placement->present || nccl_transport.available(err))
        return true;
    if (wanted == TRANSPORT_NCCL)
        return lacking(chooser, "transport", err);
    placement->transport = &host_transport;
    warnings_add(chooser->warnings, "sums go through host memory, which is slower: %s",
                 err->message);
    return true;
}

bool placement_choose(Placement *placement, const ParallelSettings *settings,
                      const BatchSettings *batch, bool planning, Warnings *warnings, Error *err)
{
    *placement = (Placement){.processes = settings->mode == MODE_PROCESSES};
    Chooser chooser = {placement, settings, planning, warnings};
    return choose_backend(&chooser, err) && choose_devices(&chooser, batch, err) &&
           choose_transport(&chooser, err);
}

const char *placement_mode(const Placement *placement)
{
    return modes[placement->processes ? MODE_PROCESSES : MODE_THREADS];
}

int placement_ordinal(const Placement *placement, const Team *team)
{
    return placement->ordinals ? (int)placement->ordinals[team->host_rank] : team->host_rank;
}
