#include "cli/measure/projection.h"

#include "base/config/numeral.h"
#include "base/words.h"
#include "train/buckets.h"

static const int device_counts[PROJECTIONS] = {8, 64, 512};

/* About PCIe 4.0 x16, and a network of 100 Gb/s. */
static const Links usual_links = {.within_host = 25, .between_hosts = 12.5};

enum { SMALL_COLLECTIVES = 2 }; /* in a step: of its statistics, and of the norms */
#define HOP_SECONDS 10e-6

static bool read_speed(double *speed, const char *text)
{
    Numeral number;
    if (!numeral_parse(&number, text) || !number.in_range || number.value <= 0)
        return false;
    *speed = number.value;
    return true;
}

bool links_read(Links *links, const char *text, Error *err)
{
    *links = usual_links;
    if (!text)
        return true;
    links->given = true;
    const char *comma = strchr(text, ',');
    ScratchArena arena = {0};
    const char *within = arena_format(&arena, "%.*s", (int)strcspn(text, ","), text);
    bool read = read_speed(&links->within_host, within) &&
                read_speed(&links->between_hosts, comma ? comma + 1 : within);
    return read ||
           refuse(err,
                  "--link: expected GB/s within a host and between hosts, such as 300,25, not %s",
                  word_quoted(text).text);
}

/* Rings move all but one device's slice over the slowest link, and trees hide their latency. */
static double exchange_seconds(const Job *job, Topology topology, Links links)
{
    int devices = topology.ranks;
    double speed =
        topology.is_one_host ? links.within_host : fmin(links.within_host, links.between_hosts);
    Buckets buckets = buckets_cut(&job->model, topology);
    int64_t collectives = (buckets_sends(&buckets) + 1) * buckets.count + SMALL_COLLECTIVES;
    return (double)buckets_exchanged_bytes(&buckets) * (devices - 1) / devices / (speed * 1e9) +
           (double)collectives * log2(devices) * HOP_SECONDS;
}

void project(Projection projections[PROJECTIONS], const Scaling *scaling, const Job *job,
             Links links)
{
    const BatchSettings *batch = &job->recipe.batch;
    const Pace *alone = &scaling->trials[0].pace;
    const double *seconds = alone->times.seconds;
    double micro_batch_seconds =
        (seconds[TIME_INPUT] + seconds[TIME_COMPUTE]) / (double)batch_micro_batches(batch);
    for (int i = 0; i < PROJECTIONS; i++) {
        int devices = device_counts[i];
        int64_t micro_batches = larger(batch_micro_batches(batch), devices);
        Topology topology = {devices, divide_up(micro_batches, devices), devices <= HOST_DEVICES};
        double exchange = exchange_seconds(job, topology, links);
        double step = (double)topology.micro_batches * micro_batch_seconds + exchange +
                      seconds[TIME_UPDATE] / devices;
        /* One device would take the same batch. */
        double step_alone = (double)micro_batches * micro_batch_seconds + seconds[TIME_UPDATE];
        projections[i] = (Projection){devices, micro_batches * batch->micro,
                                      (double)(micro_batches * batch->micro) / step,
                                      step_alone / step, exchange / step};
    }
}
