#include "cli/show/comparison.h"

#include <inttypes.h>

typedef enum Affects { AFFECTS_NEVER, AFFECTS_UNLESS_PORTABLE, AFFECTS_ALWAYS } Affects;

/* What summary.json knows beyond the recipe. */
static const struct Circumstance {
    const char *name;
    const char *object, *key;
    Affects affects_result;
} circumstances[] = {
    {"data fingerprint", NULL, "data_fingerprint", AFFECTS_ALWAYS},
    {"starting weights", NULL, "start_weights", AFFECTS_ALWAYS},
    {"version", "versions", "lockstep", AFFECTS_ALWAYS},
    {"source", "versions", "source", AFFECTS_ALWAYS},
    {"build", "versions", "build", AFFECTS_UNLESS_PORTABLE},
    {"libraries", "versions", "libraries", AFFECTS_UNLESS_PORTABLE},
    {"cuDNN engines", "versions", "engines", AFFECTS_ALWAYS},
    {"back end", "hardware", "backend", AFFECTS_ALWAYS},
    {"device", "hardware", "device", AFFECTS_UNLESS_PORTABLE},
    {"devices used", "hardware", "devices", AFFECTS_NEVER},
    {"threads used", "hardware", "threads", AFFECTS_NEVER},
    {"transport used", "hardware", "transport", AFFECTS_NEVER},
    {"transport library", "versions", "transport", AFFECTS_NEVER},
};

static bool is_portable(const Record *run)
{
    return json_is_true(json_object_get(run->summary, "portable"));
}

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
    bool both_portable = is_portable(runs[0]) && is_portable(runs[1]);
    const char *values[2];
    for (int i = 0; i < COUNT_OF(circumstances); i++) {
        const struct Circumstance *fact = &circumstances[i];
        for (int side = 0; side < 2; side++)
            values[side] = stated(arena, runs[side], fact->object, fact->key);
        bool affects_result = fact->affects_result == AFFECTS_UNLESS_PORTABLE
                                  ? !both_portable
                                  : fact->affects_result == AFFECTS_ALWAYS;
        if (values[0] && values[1])
            add_if_different(comparison, fact->name, values, affects_result);
    }
    /* As when one was resumed from a checkpoint that another kind of device had made. */
    for (int side = 0; side < 2; side++)
        values[side] = is_portable(runs[side]) ? "yes" : "no";
    if (runs[0]->summary && runs[1]->summary)
        add_if_different(comparison, "portable", values, true);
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
