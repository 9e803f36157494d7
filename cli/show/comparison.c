#include "cli/show/comparison.h"

#include "cli/recipe/difference.h"

/* What summary.json knows beyond the recipe. */
static const struct Circumstance {
    const char *name;
    const char *object, *key;
    bool bears;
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

static void add_contrast(Comparison *comparison, Contrast contrast)
{
    ARENA_APPEND(&comparison->arena, comparison->contrasts, comparison->contrast_count, contrast);
}

/* A path is harmless only if the fingerprints of what it names are known, and equal. */
static bool has_same_content(Comparison *comparison, const char *key)
{
    const char *fingerprint = strcmp(key, "model.weights") ? "data_fingerprint" : "start_weights";
    const char *one = stated(&comparison->arena, &comparison->runs[0], NULL, fingerprint);
    const char *other = stated(&comparison->arena, &comparison->runs[1], NULL, fingerprint);
    return one && other && strcmp(one, other) == 0;
}

static void contrast_settings(Comparison *comparison)
{
    const void *recipes[] = {&comparison->runs[0].recipe, &comparison->runs[1].recipe};
    Differences found = difference_list(&comparison->arena, &recipe_section, recipes, 2);
    for (const Difference *key = found.keys; key < found.keys + found.count; key++) {
        bool bears = key->bearing == BEARING_DIRECT || (key->bearing == BEARING_BY_CONTENT &&
                                                        !has_same_content(comparison, key->key));
        add_contrast(comparison, (Contrast){key->key, {key->values[0], key->values[1]}, bears});
    }
}

static void contrast_circumstances(Comparison *comparison)
{
    for (int i = 0; i < COUNT_OF(circumstances); i++) {
        const struct Circumstance *fact = &circumstances[i];
        const char *one = stated(&comparison->arena, &comparison->runs[0], fact->object, fact->key);
        const char *other =
            stated(&comparison->arena, &comparison->runs[1], fact->object, fact->key);
        if (one && other && strcmp(one, other) != 0)
            add_contrast(comparison, (Contrast){fact->name, {one, other}, fact->bears});
    }
}

/* A run that goes on from another's checkpoint need not have had this recipe from the start. */
static void contrast_parents(Comparison *comparison)
{
    Contrast contrast = {"extended from step", .bears = true};
    for (int i = 0; i < 2; i++) {
        Record parent = {.summary = folder_read_json(comparison->runs[i].path, FILE_PARENT)};
        contrast.values[i] = stated(&comparison->arena, &parent, NULL, "step");
        record_close(&parent);
    }
    const char *const *steps = contrast.values;
    if (steps[0] && steps[1] ? strcmp(steps[0], steps[1]) != 0 : steps[0] != steps[1])
        add_contrast(comparison, contrast);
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
    contrast_settings(comparison);
    contrast_circumstances(comparison);
    contrast_parents(comparison);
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
