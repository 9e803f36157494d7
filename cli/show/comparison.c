#include "cli/show/comparison.h"

#include "cli/show/output.h"

#include <inttypes.h>

/* What summary.json knows beyond the recipe. */
static const struct Circumstance {
    const char *name;
    const char *object, *key;
    bool affects_result;
} circumstances[] = {
    {"data fingerprint", NULL, "data_fingerprint", true},
    {"starting weights", NULL, "start_weights", true},
    {"version", "versions", "lockstep", true},
    {"build", "versions", "build", true},
    {"libraries", "versions", "libraries", true},
    {"cuDNN engines", "versions", "engines", true},
    {"back end", "hardware", "backend", true},
    {"device", "hardware", "device", true},
    {"devices used", "hardware", "devices", false},
    {"threads used", "hardware", "threads", false},
    {"transport used", "hardware", "transport", false},
    {"transport library", "versions", "transport", false},
};

static const char *stated(Arena *arena, const Record *run, const char *object, const char *key)
{
    const json_t *value =
        json_object_get(object ? json_object_get(run->summary, object) : run->summary, key);
    return json_is_integer(value) ? arena_format(arena, "%lld", json_integer_value(value))
                                  : json_string_value(value);
}

static void add_if_different(Comparison *comparison, const char *name, const char *values[2],
                             bool affects_result)
{
    if (values[0] && values[1] ? strcmp(values[0], values[1]) == 0 : values[0] == values[1])
        return;
    Differences *list = &comparison->differences;
    Difference found = {name, arena_copy(&comparison->arena, values, 2 * sizeof *values),
                        affects_result ? EFFECT_DIRECT : EFFECT_NEUTRAL};
    ARENA_APPEND(&comparison->arena, list->keys, list->count, found);
}

static void find_differences(Comparison *comparison)
{
    Arena *arena = &comparison->arena;
    const Record *runs[] = {&comparison->runs[0], &comparison->runs[1]};
    comparison->differences = records_compare(arena, runs, 2);
    const char *values[2];
    for (int i = 0; i < COUNT_OF(circumstances); i++) {
        const struct Circumstance *fact = &circumstances[i];
        for (int side = 0; side < 2; side++)
            values[side] = stated(arena, runs[side], fact->object, fact->key);
        if (values[0] && values[1])
            add_if_different(comparison, fact->name, values, fact->affects_result);
    }
    /* A run that extends another's checkpoint need not have had this recipe from the start. */
    for (int side = 0; side < 2; side++) {
        int64_t step = folder_parent_step(runs[side]->path);
        values[side] = folder_has(runs[side]->path, FILE_PARENT)
                           ? arena_format(arena, "%" PRId64, step)
                           : NULL;
    }
    add_if_different(comparison, "extended from step", values, true);
}

static Verdict judge(const Comparison *comparison)
{
    const uint64_t *fingerprints = comparison->fingerprints;
    if (fingerprints[0] && fingerprints[1])
        return fingerprints[0] == fingerprints[1] ? VERDICT_SAME_WEIGHTS : VERDICT_DIFFERENT;
    if (comparison->divergence.first_different)
        return VERDICT_DIFFERENT;
    return comparison->divergence.last_same ? VERDICT_SAME_SO_FAR : VERDICT_UNKNOWN;
}

bool comparison_make(Comparison *comparison, const char *one, const char *other, Error *err)
{
    Arena *arena = &comparison->arena;
    if (!record_open(&comparison->runs[0], arena, one, err) ||
        !record_open(&comparison->runs[1], arena, other, err) ||
        !step_hashes_find_divergence(&comparison->divergence, one, other, err))
        return false;
    find_differences(comparison);
    comparison->fingerprints[0] = file_fingerprint(folder_file(arena, one, FILE_MODEL));
    comparison->fingerprints[1] = file_fingerprint(folder_file(arena, other, FILE_MODEL));
    comparison->verdict = judge(comparison);
    return true;
}

void comparison_free(Comparison *comparison)
{
    record_close(&comparison->runs[0]);
    record_close(&comparison->runs[1]);
    arena_free(&comparison->arena);
}
