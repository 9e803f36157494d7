#include "cli/sweep/settings.h"

#include "base/config/numeral.h"
#include "cli/recipe/recipe.h"

#include <string.h>

SweepAxis *axes_find(const SweepAxes *axes, const char *key)
{
    for (int i = 0; i < axes->count; i++)
        if (strcmp(axes->keys[i].key, key) == 0)
            return &axes->keys[i];
    return NULL;
}

void axes_remove(SweepAxes *axes, const char *key)
{
    SweepAxis *axis = axes_find(axes, key);
    if (axis)
        memmove(axis, axis + 1, (axes->keys + --axes->count - axis) * sizeof *axis);
}

typedef struct IntervalSettings {
    Origin origin;
    Texts uniform;
    Texts log;
    double multiple_of;
} IntervalSettings;

static const Field interval_fields[] = {
    {FIELD(IntervalSettings, uniform), .help = "The two ends of an even draw."},
    {FIELD(IntervalSettings, log), .help = "The two ends of a draw that is even in the logarithm."},
    {FIELD(IntervalSettings, multiple_of), .min = {OPEN, 0}, .help = "What draws are rounded to."},
};

static const Section interval_section = {"range", "A range for random search.",
                                         SECTION(IntervalSettings, interval_fields)};

static bool read_ends(Interval *interval, Texts ends, Error *err)
{
    Numeral low;
    Numeral high;
    size_t low_length = ends.count == 2 ? numeral_scan(&low, ends.values[0]) : 0;
    size_t high_length = low_length ? numeral_scan(&high, ends.values[1]) : 0;
    if (!high_length || !low.in_range || !high.in_range)
        return refuse(err, "expected two numbers, as in [1e-4, 0.1] or [1%%, 10%%]");
    interval->low = low.value;
    interval->high = high.value;
    interval->unit = ends.values[1] + high_length;
    /* The first may be a singular, as in [1 step, 100 steps]. */
    const char *low_unit = ends.values[0] + low_length;
    if (strncmp(low_unit, interval->unit, strlen(low_unit)) != 0 || !*low_unit != !*interval->unit)
        return refuse(err, "the two ends need the same unit");
    if (!(low.value < high.value))
        return refuse(err, "the first end must be below the second");
    return !interval->logarithmic || low.value > 0 ||
           refuse(err, "a log range must start above 0; raise it, or use uniform");
}

static bool read_interval(Interval *interval, const Item *item, const char *path, Arena *arena,
                          Error *err)
{
    IntervalSettings stated;
    if (!settings_read(&stated, &interval_section, item, path, arena, err))
        return false;
    const Item *as_uniform = item_find(item, "uniform");
    const Item *as_log = item_find(item, "log");
    bool both = item_given(as_uniform) && item_given(as_log);
    if (both && as_uniform->place.layer == as_log->place.layer)
        return item_refuse(err, item, path, "give uniform or log, not both");
    bool is_log = both ? as_log->place.layer > as_uniform->place.layer : item_given(as_log);
    *interval = (Interval){.logarithmic = is_log, .multiple_of = stated.multiple_of};
    if (read_ends(interval, is_log ? stated.log : stated.uniform, err))
        return true;
    return settings_fail(err, &stated.origin, is_log ? "log" : "uniform");
}

typedef struct AxisReader {
    SweepAxes *axes;
    bool takes_intervals;
    const char *path;
    Arena *arena;
} AxisReader;

/* "lr.base" and "lr: {base: ...}" are one key, so that an override replaces either. */
static bool add_axis(const AxisReader *reader, SweepAxis axis, Error *err)
{
    SweepAxis *earlier = axes_find(reader->axes, axis.key);
    if (earlier && earlier->place.layer == axis.place.layer)
        return position_refuse(err, axis.place, reader->path, "%s is stated twice", axis.key);
    if (earlier) {
        *earlier = earlier->place.layer < axis.place.layer ? axis : *earlier;
        return true;
    }
    if (reader->axes->count == SWEEP_MAX_KEYS)
        return position_refuse(err, axis.place, reader->path, "more keys than the limit of %d",
                               SWEEP_MAX_KEYS);
    ARENA_APPEND(reader->arena, reader->axes->keys, reader->axes->count, axis);
    return true;
}

static bool read_entry(const AxisReader *reader, const char *key, const Item *item, Error *err)
{
    const char *path = *key ? key_path(reader->arena, reader->path, key) : reader->path;
    bool is_interval = *key && (item_find(item, "uniform") || item_find(item, "log"));
    if (item->kind == ITEM_MAP && !is_interval) {
        for (int i = 0; i < item->count; i++)
            if (!read_entry(reader, key_path(reader->arena, key, item->keys[i]->text),
                            item->values[i], err))
                return false;
        return true;
    }
    if (!*key)
        return item_expected(err, item, path, "recipe keys with values, as in {lr.base: [0.1, 1]}");
    if (is_interval && !reader->takes_intervals)
        return item_refuse(err, item, path, "a range belongs under sweep.random");
    if (item->kind == ITEM_SCALAR)
        return item_expected(err, item, path, "a list of values, as in [0.01, 0.1]");
    if (item->kind == ITEM_LIST && item->count == 0)
        return item_refuse(err, item, path, "the list is empty; give values, or remove the key");
    SweepAxis axis = {key, item->place, item->values, .count = is_interval ? 0 : item->count};
    return (!is_interval || read_interval(&axis.interval, item, path, reader->arena, err)) &&
           add_axis(reader, axis, err);
}

static const FieldType field_random;

static bool read_axes(void *member, const Field *field, const Item *item, const char *path,
                      Arena *arena, Error *err)
{
    SweepAxes *axes = member;
    if (!read_entry(&(AxisReader){axes, field->type == &field_random, path, arena}, "", item, err))
        return false;
    for (int i = axes->count - 1; i >= 0; i--)
        if (!axes->keys[i].count && !axes->keys[i].interval.unit) /* a null */
            axes_remove(axes, axes->keys[i].key);
    return true;
}

static json_t *axes_schema(const Field *field)
{
    (void)field;
    return json_pack("{s:s, s:{s:[sss], s:i}}", "type", "object", "additionalProperties", "type",
                     "array", "object", "null", "minItems", 1);
}

/* No recipe.yaml carries a sweep, so these are never written. */
static const FieldType field_grid = {read_axes, NULL, axes_schema, .noun = "map of keys to lists"};
static const FieldType field_random = {read_axes, NULL, axes_schema,
                                       .noun = "map of keys to ranges or lists"};

static const Field halving_fields[] = {
    {FIELD(Halving, factor), .required = true, .min = {CLOSED, 2},
     .max = {CLOSED, SWEEP_MAX_TRIALS},
     .help = "At each rung, one setting in this many goes on, to this many times the steps."},
    {FIELD(Halving, rungs), .default_text = "auto", .word = "auto", .min = {CLOSED, 1},
     .help = "How often the trials are paused and compared. auto takes as many as leave fewer than "
             "about `factor` settings to finish."},
};

static const Section halving_section = {
    "halving", "Successive halving: pauses all trials early, and lets only the best go on.",
    SECTION(Halving, halving_fields), .shorthand = "factor"};

static const Field sweep_fields[] = {
    {FIELD_OF(SweepSettings, grid, &field_grid), .known_as = "parameters params values",
     .help = "Keys and their values, as in `lr.base: [0.01, 0.1]`. Every combination is tried. "
             "Values of `seed` are repeats, which are ranked by their mean."},
    {FIELD_OF(SweepSettings, random, &field_random),
     .help = "Keys whose values are drawn: from a list, `{uniform: [0, 0.5]}` or "
             "`{log: [1e-4, 0.1]}`. A range may have `multiple_of`."},
    {FIELD(SweepSettings, draws), .known_as = "trials samples count num_samples n_trials",
     .min = {CLOSED, 1}, .max = {CLOSED, SWEEP_MAX_TRIALS},
     .help = "How many settings to draw for `random`. Each meets the whole grid."},
    {FIELD(SweepSettings, seed), .default_text = "0", .min = {CLOSED, 0},
     .help = "Decides the draws, and nothing within a trial."},
    {FIELD(SweepSettings, halving), .section = &halving_section},
    {FIELD(SweepSettings, trial_devices), .default_text = "1", .min = {CLOSED, 1},
     .max = {CLOSED, MAX_RANKS},
     .help = "The fewest devices that a trial gets, for a model that does not fit on one."},
};

static const Section sweep_section = {
    SWEEP_KEY, "What `lockstep sweep` tries. Other commands use the recipe's own values.",
    SECTION(SweepSettings, sweep_fields)};

const Field recipe_sweep = {.key = SWEEP_KEY, .type = &field_section, .section = &sweep_section};

bool sweep_settings_read(SweepSettings *settings, const Item *section, Arena *arena, Error *err)
{
    for (int i = 0; section && section->kind == ITEM_MAP && i < section->count; i++) {
        const char *key = section->keys[i]->text;
        bool is_listed = section->values[i]->kind == ITEM_LIST && strcmp(key, "seed") == 0;
        const char *first = arena_format(arena, "%.*s", (int)strcspn(key, "."), key);
        if (is_listed || (section_find(&recipe_section, first) && strcmp(key, "seed") != 0))
            return item_refuse(err, section->keys[i], SWEEP_KEY,
                               "swept keys go under `grid` or `random`: write \"grid: {%s: ...}\"",
                               key);
    }
    return settings_read(settings, &sweep_section, section, SWEEP_KEY, arena, err);
}

static bool sweeps(const SweepSettings *settings, const char *key)
{
    return axes_find(&settings->grid, key) || axes_find(&settings->random, key);
}

bool sweep_set_aside(Job *job, const Item *section, Error *err)
{
    SweepSettings settings;
    if (!sweep_settings_read(&settings, section, &job->arena, err))
        return false;
    job->has_sweep = true;
    warnings_add(&job->warnings, "this is one run of the recipe's own values; `lockstep sweep` "
                                 "tries those of its sweep section");
    if (job->recipe.train.duration.unit == UNIT_STEPS && !sweeps(&settings, "train.duration") &&
        (sweeps(&settings, "batch.global") || sweeps(&settings, "batch.per_device")))
        warnings_add(&job->warnings, "train.duration is in steps, so the sweep's batch sizes would "
                                     "see unequal data; give it in epochs or samples");
    return true;
}
