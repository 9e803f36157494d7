#include "train/job/placement.h"

#include "base/os/system.h"
#include "parallel/mpi/gpu_identity.h"
#include "parallel/mpi/group.h"
#include "parallel/mpi/transport.h"
#include "parallel/mpi/watchdog.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BACKEND_AUTO, BACKEND_CPU, BACKEND_CUDA };
static const char *const backends[] = {"auto", "cpu", "cuda", NULL};

enum { MODE_THREADS, MODE_PROCESSES };
static const char *const modes[] = {"threads", "processes", NULL};

enum { TRANSPORT_AUTO, TRANSPORT_NCCL, TRANSPORT_HOST, TRANSPORT_MPI };
static const char *const transports[] = {"auto", "nccl", "host", "mpi", NULL};

static const Field fields[] = {
    {FIELD(ParallelSettings, backend), .known_as = "device accelerator", .default_text = "auto",
     .choices = backends,
     .help =
         "auto takes CUDA where there is a GPU. A GPU that is present but unusable is an error."},
    {FIELD(ParallelSettings, mode), .default_text = "threads", .choices = modes,
     .help = "Whether each device has a thread or a process. Under mpirun or srun, each has the "
             "process that they start."},
    {FIELD(ParallelSettings, devices), .known_as = "gpus num_gpus world_size",
     .default_text = "auto", .word = "auto", .min = {CLOSED, 0}, .max = {CLOSED, MAX_RANKS},
     .help = "How many GPUs or CPU devices, or which GPUs. auto takes all GPUs, up to one for each "
             "micro-batch, or the count of CPU devices that is fastest. Under mpirun or srun there "
             "is one for each task, and a list names the GPUs of each host."},
    {FIELD(ParallelSettings, threads), .known_as = "num_threads cores cpus", .default_text = "auto",
     .word = "auto", .min = {CLOSED, 1}, .max = {CLOSED, MAX_DEVICE_THREADS},
     .help = "Cores for each CPU device. auto divides the usable cores among the devices. GPUs "
             "ignore it."},
    {FIELD(ParallelSettings, streams), .default_text = "auto", .word = "auto", .min = {CLOSED, 1},
     .max = {CLOSED, MAX_STREAMS},
     .help =
         "Micro-batches that each GPU computes at once, on CUDA streams of their own. Each "
         "needs memory for its activations, and auto takes as many as fit in half of the GPU's. "
         "CPU devices ignore it."},
    {FIELD(ParallelSettings, transport), .default_text = "auto", .choices = transports,
     .help = "What carries the sums. auto takes nccl between separate GPUs, and otherwise host, or "
             "mpi across hosts."},
    {FIELD(ParallelSettings, timeout), .default_text = "600", .min = {CLOSED, 1},
     .help = "Seconds for which a rank may stall before the run fails. Loading and saving do not "
             "count."},
};

const Section parallel_section = {"parallel", "Where the run executes.",
                                  SECTION(ParallelSettings, fields)};

typedef struct PlacementChooser {
    Placement *placement;
    const ParallelSettings *settings;
    bool planning;
    Warnings *warnings;
    MpiGroup *mpi; /* NULL unless mpirun or srun started this process */
} PlacementChooser;

bool placement_warn_if_planning(bool planning, Warnings *warnings, const Error *lack)
{
    if (planning)
        warnings_add(warnings, "this cannot run here: %s", lack->message);
    return planning;
}

/* Takes the message in `err` as something that this machine lacks. */
static bool lacking(const PlacementChooser *chooser, const char *key, Error *err)
{
    return placement_warn_if_planning(chooser->planning, chooser->warnings, err) ||
           settings_refuse(err, &chooser->settings->origin, key, "%s", err->message);
}

static void take_probe(Placement *placement, const DeviceProbe *probe)
{
    placement->present = probe->devices;
    placement->bf16 = probe->bf16;
    placement->fp16 = probe->fp16;
    placement->tf32 = probe->tf32;
    placement->call_bytes = probe->call_bytes;
    placement->device_bytes = probe->device_bytes;
}

static bool choose_backend(const PlacementChooser *chooser, Error *err)
{
    Placement *placement = chooser->placement;
    Choice wanted = chooser->settings->backend;
    DeviceProbe probe = {0};
    placement->reason = "as parallel.backend says";
    if (wanted != BACKEND_CPU) {
        placement->backend = &cuda_backend;
        if (!cuda_backend.probe(&probe, err)) {
            error_append(err, "or set parallel.backend=cpu");
            return lacking(chooser, "backend", err);
        }
        take_probe(placement, &probe);
        if (wanted == BACKEND_AUTO && probe.devices)
            placement->reason = "auto found a GPU";
        if (probe.devices)
            return true;
        if (wanted == BACKEND_CUDA) {
            error_set(err, ERROR_INPUT, "cuda needs a GPU: %s", probe.absence);
            return lacking(chooser, "backend", err);
        }
        placement->reason =
            arena_format(chooser->warnings->arena, "auto found no GPU: %s", probe.absence);
    }
    placement->backend = &cpu_backend;
    if (!cpu_backend.probe(&probe, err))
        return false;
    take_probe(placement, &probe);
    return true;
}

static int64_t listed_ordinal(const Placement *placement, int local_rank)
{
    return placement->ordinals ? placement->ordinals[local_rank] : local_rank;
}

static bool check_gpu(const PlacementChooser *chooser, int64_t ordinal, Error *err)
{
    int present = chooser->placement->present;
    if (ordinal < present)
        return true;
    error_set(err, ERROR_INPUT,
              "there is no GPU %" PRId64 ", as only %d %s visible; ask for fewer, which gives the "
              "same result, or check CUDA_VISIBLE_DEVICES",
              ordinal, present, present == 1 ? "is" : "are");
    return lacking(chooser, "devices", err);
}

static bool check_present(const PlacementChooser *chooser, Error *err)
{
    const Placement *placement = chooser->placement;
    int present = placement->present;
    if (placement->backend->devices_are_threads)
        return true;
    if (chooser->mpi) /* each task may see other GPUs, and answers for its own */
        return check_gpu(chooser, placement_ordinal(placement, &chooser->mpi->group), err);
    for (int rank = 0; present && rank < placement->devices; rank++)
        if (listed_ordinal(placement, rank) >= present)
            return check_gpu(chooser, listed_ordinal(placement, rank), err);
    return true;
}

static bool check_task_count(const PlacementChooser *chooser, Error *err)
{
    const ProcessGroup *group = &chooser->mpi->group;
    Ordinals stated = chooser->settings->devices;
    int tasks = stated.ordinals ? group->local_size : group->size;
    return stated.count == SETTING_AUTO || stated.count == tasks ||
           settings_refuse(
               err, &chooser->settings->origin, "devices",
               "it asks for %" PRId64
               ", but the launcher started %d %s%s; make them equal, or set parallel.devices=auto",
               stated.count, tasks, tasks == 1 ? "task" : "tasks",
               stated.ordinals ? " on this host" : "");
}

static void count_devices(const PlacementChooser *chooser, int64_t micro_batches)
{
    Placement *placement = chooser->placement;
    const ParallelSettings *settings = chooser->settings;
    bool on_cores = placement->backend->devices_are_threads;
    bool is_auto = settings->devices.count == SETTING_AUTO;
    placement->is_resizable = on_cores && !chooser->mpi;
    /* Processes are started before anything has read the data. */
    placement->is_adaptive = on_cores && is_auto && !placement->processes;
    placement->ordinals = settings->devices.ordinals;
    placement->stated_threads = settings->threads == SETTING_AUTO ? 0 : (int)settings->threads;
    placement->host_cores = system_cores();
    int64_t most = smaller(micro_batches, MAX_RANKS);
    if (chooser->mpi)
        placement_follow_launcher(placement);
    else if (!is_auto)
        placement_resize(placement, (int)settings->devices.count);
    else if (on_cores)
        placement_adapt(placement, (Workload){micro_batches, INFINITY}, (int)most);
    else
        placement_resize(placement, (int)smaller(larger(placement->present, 1), most));
}

static bool choose_devices(const PlacementChooser *chooser, const BatchSettings *batch, Error *err)
{
    const Origin *origin = &chooser->settings->origin;
    int64_t micro_batches = batch_micro_batches(batch);
    if (chooser->mpi && !check_task_count(chooser, err))
        return false;
    count_devices(chooser, micro_batches);
    int devices = chooser->placement->devices;
    if (devices > batch->global)
        return settings_refuse(err, origin, "devices",
                               "%d devices are more than the %" PRId64
                               " samples of a step; raise batch.global",
                               devices, batch->global);
    /* A resumed run states its micro-batch, even an enlarged default. So the limit is by the usual
     * one. */
    if (devices > larger(micro_batches, batch->global / batch_usual_micro(batch)))
        return settings_refuse(err, origin, "devices",
                               "%d devices are more than the %" PRId64
                               " micro-batches of a step; try batch.micro=%" PRId64,
                               devices, micro_batches,
                               largest_divisor(batch->global, batch->global / devices));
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

bool placement_is_crowded(const Placement *placement)
{
    if (!placement->backend->devices_are_threads)
        return ordinals_repeat(placement);
    return (placement->host_devices - placement->idle_devices) * placement->threads >
           placement->host_cores;
}

/* Whether the ranks have GPUs, and no two the same one. */
static bool find_separate_gpus(bool *separate, const PlacementChooser *chooser, Error *err)
{
    const Placement *placement = chooser->placement;
    *separate =
        !placement->backend->devices_are_threads && (chooser->mpi || !ordinals_repeat(placement));
    if (!*separate || !chooser->mpi)
        return true;
    GpuIdentity own;
    GpuIdentity *all = ARENA_NEW(chooser->warnings->arena, GpuIdentity, placement->devices);
    if (!gpu_identify(&own, placement_ordinal(placement, &chooser->mpi->group), err) ||
        !mpi_group_gather(all, chooser->mpi, &own, sizeof own, err))
        return false;
    const Member *members = chooser->mpi->members;
    for (int rank = 0; rank < placement->devices; rank++)
        for (int earlier = members[rank].host_leader; earlier < rank; earlier++)
            if (members[earlier].host_leader == members[rank].host_leader &&
                memcmp(&all[earlier], &all[rank], sizeof own) == 0)
                *separate = false;
    return true;
}

static bool choose_transport(const PlacementChooser *chooser, Error *err)
{
    Placement *placement = chooser->placement;
    Choice wanted = chooser->settings->transport;
    bool one_host = !chooser->mpi || chooser->mpi->group.local_size == placement->devices;
    const Transport *plain = one_host && wanted != TRANSPORT_MPI ? &host_transport : &mpi_transport;
    bool separate_gpus;
    if (!find_separate_gpus(&separate_gpus, chooser, err))
        return false;
    if (wanted == TRANSPORT_HOST && !one_host)
        return settings_refuse(err, &chooser->settings->origin, "transport",
                               "host cannot join several hosts; use auto or mpi");
    if (wanted == TRANSPORT_NCCL && !separate_gpus)
        return settings_refuse(err, &chooser->settings->origin, "transport",
                               "nccl needs a GPU for each rank; use auto or %s", plain->name);
    placement->shares_devices = !placement->backend->devices_are_threads && !separate_gpus;
    placement->transport = plain;
    if (wanted == TRANSPORT_MPI)
        return mpi_transport.available(err) || lacking(chooser, "transport", err);
    if (wanted == TRANSPORT_HOST || !separate_gpus ||
        (wanted == TRANSPORT_AUTO && placement->devices == 1))
        return true;
    placement->transport = &nccl_transport;
    if (!placement->present || nccl_transport.available(err))
        return true;
    if (wanted == TRANSPORT_NCCL)
        return lacking(chooser, "transport", err);
    placement->transport = plain;
    warnings_add(chooser->warnings, "sums go through host memory, which is slower: %s",
                 err->message);
    return true;
}

/* Hosts may differ in their GPUs and libraries, and then `auto` differs too. */
static bool check_agreed(const PlacementChooser *chooser, const char *key, const char *choice,
                         Error *err)
{
    if (!chooser->mpi)
        return true;
    char first[16] = "";
    snprintf(first, sizeof first, "%s", choice);
    return group_broadcast(&chooser->mpi->group, first, sizeof first, err) &&
           (strcmp(first, choice) == 0 ||
            settings_refuse(err, &chooser->settings->origin, key,
                            "this rank chose %s, but rank 0 chose %s; name one that all hosts have",
                            choice, first));
}

bool placement_choose(Placement *placement, const ParallelSettings *settings,
                      const BatchSettings *batch, bool planning, Warnings *warnings, Error *err)
{
    MpiGroup *mpi = mpi_group();
    *placement =
        (Placement){.processes = mpi || settings->mode == MODE_PROCESSES,
                    .streams = settings->streams == SETTING_AUTO ? 1 : (int)settings->streams};
    PlacementChooser chooser = {placement, settings, planning, warnings, mpi};
    if (mpi)
        watchdog_set_timeout(settings->timeout);
    if (!choose_backend(&chooser, err) ||
        !check_agreed(&chooser, "backend", placement->backend->name, err))
        return false;
    if (!choose_devices(&chooser, batch, err))
        return false;
    if (!choose_transport(&chooser, err) ||
        !check_agreed(&chooser, "transport", placement->transport->name, err))
        return false;
    if (!mpi)
        return true;
    /* Ranks order their collectives by their streams, which `auto` counts from these. */
    if (!group_broadcast(&mpi->group, &placement->device_bytes, sizeof(int64_t), err) ||
        !group_broadcast(&mpi->group, &placement->call_bytes, sizeof(int64_t), err))
        return false;
    /* Rank 0 must not make a folder while another rank is refusing. Reading the data comes next. */
    bool agreed = group_barrier(&mpi->group, err);
    group_heartbeat(&mpi->group, ACTIVITY_WATCHDOG_OFF);
    return agreed;
}

void placement_leave_out_idle(Placement *placement, const ParallelSettings *settings,
                              int64_t micro_batches)
{
    int devices = placement->devices;
    if (devices <= micro_batches || mpi_group())
        return;
    placement_resize(placement, (int)micro_batches);
    if (placement->processes) {
        /* They have started, so they stay. The busy ones keep the threads that they just got. */
        placement->idle_devices = devices - placement->devices;
        placement->devices = placement->host_devices = devices;
        return;
    }
    placement->shares_devices = placement->shares_devices && ordinals_repeat(placement);
    if (placement->devices == 1 && settings->transport == TRANSPORT_AUTO)
        placement->transport = &host_transport;
}

void placement_confine(ParallelSettings *settings)
{
    settings->devices.count = 1;
    settings->mode = MODE_THREADS;
    settings->transport = TRANSPORT_AUTO;
}

const char *placement_mode(const Placement *placement)
{
    return modes[placement->processes ? MODE_PROCESSES : MODE_THREADS];
}

int placement_ordinal(const Placement *placement, const ProcessGroup *group)
{
    /* A launcher may show each task its own GPU alone. */
    if (placement->present == 1 && !placement->ordinals)
        return 0;
    return (int)listed_ordinal(placement, group->local_rank);
}
