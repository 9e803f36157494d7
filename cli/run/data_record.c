#include "cli/run/data_record.h"

#include "cli/run/location.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"
#include "train/job/target_scales.h"

#include <string.h>

/* The fingerprint of all the run's splits together; NULL if it is unknown. */
static json_t *run_fingerprint(const char *folder)
{
    json_auto_t *summary = folder_read_json(folder, FILE_SUMMARY);
    json_t *fingerprint = json_incref(json_object_get(summary, "data_fingerprint"));
    if (fingerprint)
        return fingerprint;
    ScratchArena arena = {0};
    SavedWeights latest = {0};
    if (saved_find_checkpoint(&latest, folder, &(Warnings){.arena = &arena}, &(Error){0}))
        fingerprint = json_incref(json_object_get(latest.checkpoint.notes, "data_fingerprint"));
    saved_close(&latest);
    return fingerprint;
}

bool data_record_holds_out(const char *folder, const DatasetInfo *data)
{
    json_auto_t *record = folder_read_json(folder, FILE_DATA);
    json_auto_t *before =
        record ? json_incref(json_object_get(record, "holdout")) : run_fingerprint(folder);
    return json_is_fingerprint(before, record ? data->holdout_fingerprint : data->fingerprint);
}

bool data_record_has_holdout(const char *folder)
{
    json_auto_t *record = folder_read_json(folder, FILE_DATA);
    return record && !json_is_null(json_object_get(record, "holdout"));
}

/* null where the run that this one extends was split otherwise, and so has trained on some. */
static json_t *holdout_json(const char *folder, const DatasetInfo *data)
{
    ScratchArena arena = {0};
    const char *parent = location_parent(&arena, folder);
    bool unseen = !parent || !folder_holds_run(parent) || data_record_holds_out(parent, data);
    return unseen ? json_fingerprint(data->holdout_fingerprint) : json_null();
}

bool data_record_write(const Folder *folder, const Job *job, bool from_checkpoint, Error *err)
{
    if (from_checkpoint && folder_has(folder->path, FILE_DATA))
        return true;
    const DatasetInfo *data = dataset_info(job->dataset);
    const char *features = data->features;
    if (features && !file_replace(folder_path(folder->path, FILE_FEATURES).text,
                                  (Bytes){features, strlen(features)}, err))
        return false;
    const char *scales = job->model.meta.target_scales;
    if (scales && !folder_write(folder, FILE_TARGET_SCALES, (Bytes){scales, strlen(scales)}, err))
        return false;
    bool is_balanced = job->recipe.loss.class_weights.count == SETTING_BALANCED;
    const JsonMember members[] = {
        {"holdout", data_holds_out(&job->recipe.data) ? holdout_json(folder->path, data) : NULL},
        {"class_samples", is_balanced ? json_integers(data->class_samples, data->classes) : NULL},
        {"counted_samples",
         is_balanced && data->counted_samples ? json_integer(data->counted_samples) : NULL},
    };
    return folder_write_json(folder, FILE_DATA, json_members(members, COUNT_OF(members)), err);
}

void data_record_recall_counts(EvalRequest *evaluating, Arena *arena, const char *folder)
{
    json_auto_t *record = folder_read_json(folder, FILE_DATA);
    const json_t *list = json_object_get(record, "class_samples");
    int64_t classes = evaluating->classes = (int64_t)json_array_size(list);
    int64_t *counts = classes ? ARENA_NEW(arena, int64_t, classes) : NULL;
    for (int64_t c = 0; c < classes; c++)
        counts[c] = json_integer_value(json_array_get(list, c));
    evaluating->class_samples = counts;
    evaluating->counted_samples = json_integer_at(record, "counted_samples");
}
