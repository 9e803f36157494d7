/* What `plan` and `sweep` say of a sweep before it starts. */
#include "cli/show/output.h"
#include "cli/sweep/plan.h"

#include <string.h>

/* Until the first cut of halving, every trial waits with a checkpoint. */
static DiskEstimate sweep_disk(const SweepPlan *sweep_plan)
{
    const Manifest *manifest = &sweep_plan->manifest;
    DiskEstimate total = {0};
    int64_t most_while_running = 0;
    for (int trial = 0; trial < manifest->count; trial++) {
        const DiskEstimate *disk = &sweep_plan->demands[trial].disk;
        total.kept += disk->kept;
        total.peak += disk->kept + (manifest->rungs ? disk->checkpoint : 0);
        most_while_running = larger(most_while_running, disk->peak - disk->kept);
    }
    total.peak += smaller(sweep_plan->pool.lanes, manifest->count) * most_while_running;
    return total;
}

void sweep_plan_print(FILE *out, const SweepPlan *sweep_plan)
{
    const Manifest *manifest = &sweep_plan->manifest;
    const Pool *pool = &sweep_plan->pool;
    fprintf(out, "sweep    %s", counted(manifest->count, "trial").text);
    if (manifest->repeats > 1)
        fprintf(out, ", %d seeds of each setting", manifest->repeats);
    if (manifest->rungs)
        fprintf(out, ", cut to 1 in %d at %s", manifest->factor,
                counted(manifest->rungs, "rung").text);
    fprintf(out, ", ranked by %s%s\n", manifest->metric,
            strcmp(manifest->metric, METRIC_TRAIN_LOSS) == 0 ? ", as there is no data.valid" : "");
    if (pool->is_exclusive)
        fputs("devices  one trial at a time, each as its settings say\n", out);
    else
        fprintf(out, "devices  %d on %s, for up to %s at a time\n", pool->placement.devices,
                pool->placement.backend->name, counted(pool->lanes, "trial").text);
    DiskEstimate disk = sweep_disk(sweep_plan);
    fprintf(out, "disk     up to %s in the end, and %s on the way\n", bytes_text(disk.kept).text,
            bytes_text(disk.peak).text);
}

json_t *sweep_plan_json(const SweepPlan *sweep_plan)
{
    DiskEstimate disk = sweep_disk(sweep_plan);
    const JsonMember members[] = {
        {"trials", json_integer(sweep_plan->manifest.count)},
        {"metric", json_string(sweep_plan->manifest.metric)},
        {"trials_at_once", json_integer(sweep_plan->pool.lanes)},
        {"disk_bytes", json_integer(disk.kept)},
        {"peak_disk_bytes", json_integer(disk.peak)},
        {"warnings", json_texts(sweep_plan->warnings.texts, sweep_plan->warnings.count)},
    };
    return json_members(members, COUNT_OF(members));
}
