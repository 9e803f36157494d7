/* Loading one sample of a split, and what happens when it is damaged. Damage is never remembered,
 * except to report it once: a crop may miss it, and a micro-batch must not depend on what came
 * before. */
#include "data/splits.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool load(SampleSlot slot, const View *view, Fetch fetch, Error *err)
{
    const Samples *samples = view->samples;
    fetch.index = view_index(view, fetch.index);
    *slot.label = samples->labels[fetch.index];
    if (slot.values)
        memcpy(slot.values, samples->values + fetch.index * samples->value_count,
               samples->value_count * sizeof *slot.values);
    return samples->reader->load(slot.inputs, samples, fetch, err);
}

bool dataset_fetch(SampleSlot slot, bool *damaged, const Dataset *dataset, Split split, Fetch fetch,
                   Error *err)
{
    const View *view = &dataset->views[split];
    *damaged = !load(slot, view, fetch, err);
    const Reader *reader = view->samples->reader;
    Fetch stored = {view_index(view, fetch.index), fetch.workspace, NULL};
    if (reader->check_unchanged && !reader->check_unchanged(view->samples, stored, !*damaged, err))
        return false;
    if (!*damaged)
        return true;
    if (err->kind != ERROR_INPUT)
        return false;
    if (!view->reported) {
        if (view->samples->reader->frames)
            error_append(err, DAMAGE_REMEDY
                         ", which also lets this run be resumed, as changing its files does not");
        return false;
    }
    if (!atomic_exchange(&view->reported[fetch.index], true) && dataset->report_damage)
        dataset->report_damage(err->message);
    return true;
}

static bool find_readable(const View *view, int64_t count, Workspace *workspace, Error *err)
{
    if (!scratch_reserve(&workspace->pixels, shape_bytes(view->samples->shape), err))
        return false;
    SampleSlot slot = {workspace->pixels.data, &(int32_t){0}, NULL};
    for (int64_t i = 0; i < count; i++) {
        if (load(slot, view, (Fetch){i, workspace, NULL}, err))
            return true;
        if (err->kind != ERROR_INPUT)
            return false;
    }
    return mention_refuse(err, view->samples->inputs_from,
                          "none of the split's %" PRId64 " images can be read; the last is %s",
                          count, err->message);
}

bool dataset_tolerate_damage(Dataset *dataset, Split split, Error *err)
{
    View *view = &dataset->views[split];
    int64_t count = dataset->info.samples[split];
    view->reported = calloc(count, sizeof *view->reported);
    if (!view->reported)
        return fail_memory(err, "no memory to keep track of %" PRId64 " images", count);
    Workspace workspace;
    bool found = workspace_init(&workspace, err) && find_readable(view, count, &workspace, err);
    workspace_release(&workspace);
    return found;
}
