#include "cli/show/profile.h"

#include "cli/show/output.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_KINDS = 16, SHOWN_ROWS = 30 };

static const char *const promise_keys[PROMISE_PARTS] = {
    [PROMISE_ACCUMULATION] = "accumulation",
    [PROMISE_REDUCTION] = "reduction",
    [PROMISE_RESOLUTION] = "resolution",
};

/* A row, or the sum of several. The roofline time of a sum is the sum of theirs. */
typedef struct ProfileEntry {
    ProfileRow row;
    double roofline; /* seconds */
} ProfileEntry;

static void add_entry(ProfileEntry *sum, const ProfileEntry *entry)
{
    sum->row.effort.calls += entry->row.effort.calls;
    sum->row.effort.seconds += entry->row.effort.seconds;
    sum->row.effort.flops += entry->row.effort.flops;
    sum->row.effort.bytes += entry->row.effort.bytes;
    sum->roofline += entry->roofline;
}

static int widest_gap_first(const void *first, const void *second)
{
    const ProfileEntry *a = first, *b = second;
    double difference =
        (a->row.effort.seconds - a->roofline) - (b->row.effort.seconds - b->roofline);
    return (difference < 0) - (difference > 0);
}

static json_t *entry_json(const ProfileEntry *entry, double step_seconds)
{
    const ProfileRow *row = &entry->row;
    const JsonMember members[] = {
        {"name", json_text(row->name)},
        {"shapes", row->shapes ? json_text(row->shapes) : NULL},
        {"layers", row->shapes ? json_texts(row->layers, row->layer_count) : NULL},
        {"calls", json_number(row->effort.calls)},
        {"seconds", json_number(row->effort.seconds)},
        {"share", json_number(row->effort.seconds / step_seconds)},
        {"flops", json_number(row->effort.flops)},
        {"bytes", json_number(row->effort.bytes)},
        {"floor_seconds", json_number(entry->roofline)},
    };
    return json_members(members, COUNT_OF(members));
}

static json_t *entries_json(ProfileEntry *entries, int count, double step_seconds)
{
    qsort(entries, count, sizeof *entries, widest_gap_first);
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, entry_json(&entries[i], step_seconds));
    return list;
}

static json_t *kinds_json(Arena *arena, const ProfileEntry *entries, int count, double step_seconds)
{
    ProfileEntry *kinds = ARENA_NEW(arena, ProfileEntry, count);
    int kind_count = 0;
    for (int i = 0; i < count; i++) {
        int kind = 0;
        while (kind < kind_count && strcmp(kinds[kind].row.name, entries[i].row.name) != 0)
            kind++;
        if (kind == kind_count)
            kinds[kind_count++].row.name = entries[i].row.name;
        add_entry(&kinds[kind], &entries[i]);
    }
    return entries_json(kinds, kind_count, step_seconds);
}

json_t *profile_json(const Profile *profile, const Job *job)
{
    ScratchArena arena = {0};
    ProfileEntry *entries = ARENA_NEW(&arena, ProfileEntry, profile->row_count),
                 step = {.row.name = "step"};
    double promised[PROMISE_PARTS] = {0};
    int count = 0;
    for (const ProfileRow *row = profile->rows; row < profile->rows + profile->row_count; row++) {
        if (row->effort.calls == 0 && row->effort.seconds == 0)
            continue;
        entries[count] = (ProfileEntry){*row, fmax(row->effort.flops / profile->peak.flops,
                                                   row->effort.bytes / profile->peak.bytes)};
        add_entry(&step, &entries[count++]);
        promised[row->promise] += row->effort.seconds;
    }
    double seconds = step.row.effort.seconds, promise_share = 0;
    json_t *promise = json_object();
    for (int part = PROMISE_NONE + 1; part < PROMISE_PARTS; part++) {
        json_object_set_new(promise, promise_keys[part], json_number(promised[part] / seconds));
        promise_share += promised[part] / seconds;
    }
    json_t *kinds = kinds_json(&arena, entries, count, seconds);
    const JsonMember members[] = {
        {"steps", json_integer(profile->steps)},
        {"devices", json_integer(job->placement.devices)},
        {"threads", json_integer(job->placement.threads)},
        {"precision", json_text(precision_names[job->recipe.train.precision])},
        {"peak_flops_per_second", json_number(profile->peak.flops)},
        {"peak_bytes_per_second", json_number(profile->peak.bytes)},
        {"promise_share", json_number(promise_share)},
        {"promise", promise},
        {"step", entry_json(&step, seconds)},
        {"kinds", kinds},
        {"rows", entries_json(entries, count, seconds)},
    };
    return json_members(members, COUNT_OF(members));
}

/* What does not apply to a row is zero. */
static void print_figure(int width, int decimals, double figure)
{
    if (figure > 0 && isfinite(figure))
        printf("%*.*f", width, decimals, figure);
    else
        printf("%*s", width, "-");
}

static void print_entry(const json_t *entry)
{
    double seconds = json_number_at(entry, "seconds"), calls = json_number_at(entry, "calls");
    double least = json_number_at(entry, "floor_seconds");
    print_figure(6, fabs(calls - round(calls)) < 0.05 ? 0 : 1, calls);
    printf("%10.3f%6.1f%%", seconds * 1e3, 100 * json_number_at(entry, "share"));
    print_figure(9, 1, json_number_at(entry, "flops") / seconds / 1e9);
    print_figure(8, 1, json_number_at(entry, "bytes") / seconds / 1e9);
    print_figure(13, 3, least * 1e3);
    printf("%10.3f  %s", (seconds - least) * 1e3, json_text_at(entry, "name"));
    const json_t *layers = json_object_get(entry, "layers");
    if (json_array_size(layers))
        printf(" in %s", json_string_value(json_array_get(layers, 0)));
    if (json_array_size(layers) > 1)
        printf(" and %zu more", json_array_size(layers) - 1);
    const char *shapes = json_text_at(entry, "shapes");
    printf("%s%s\n", shapes && *shapes ? ": " : "", shapes ? shapes : "");
}

/* How many take longer. Those that are shown are the longest, wherever their gap puts them. */
static size_t place_by_time(const json_t *entries, size_t index)
{
    double own = json_number_at(json_array_get(entries, index), "seconds");
    size_t place = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        double other = json_number_at(json_array_get(entries, i), "seconds");
        place += other > own || (other == own && i < index);
    }
    return place;
}

static void print_entries(const json_t *entries, size_t most, const char *title)
{
    printf("\n calls        ms  share  GFLOP/s    GB/s  roofline ms   over ms  %s\n", title);
    double seconds = 0, share = 0;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (place_by_time(entries, i) < most) {
            print_entry(entry);
        } else {
            seconds += json_number_at(entry, "seconds");
            share += json_number_at(entry, "share");
        }
    }
    if (json_array_size(entries) > most)
        printf("%16.3f%6.1f%%%42s%zu shorter ones\n", seconds * 1e3, 100 * share, "",
               json_array_size(entries) - most);
}

void profile_print(const json_t *profile)
{
    printf(
        "One device's step, as the mean of %s on %s.\n"
        "Rooflines are at its measured peak: %s GFLOP/s in %s, and %s GB/s of memory.\n"
        "A row can beat its roofline from a cache, or by fewer multiplications, as Winograd's.\n",
        counted((int64_t)json_number_at(profile, "steps"), "step").text,
        counted((int64_t)json_number_at(profile, "devices"), "device").text,
        rate_text(json_number_at(profile, "peak_flops_per_second") / 1e9).text,
        json_text_at(profile, "precision"),
        rate_text(json_number_at(profile, "peak_bytes_per_second") / 1e9).text);
    print_entries(json_object_get(profile, "kinds"), SHOWN_KINDS, "kind");
    print_entry(json_object_get(profile, "step"));
    print_entries(json_object_get(profile, "rows"), SHOWN_ROWS, "operator, layers and shapes");
    const json_t *promise = json_object_get(profile, "promise");
    printf("\nThe promise costs %.1f%% of a step: %.1f%% to accumulate in fixed point, %.1f%% to "
           "reduce\nbetween devices, and %.1f%% to turn the sum back into floats.\n\n",
           100 * json_number_at(profile, "promise_share"),
           100 * json_number_at(promise, promise_keys[PROMISE_ACCUMULATION]),
           100 * json_number_at(promise, promise_keys[PROMISE_REDUCTION]),
           100 * json_number_at(promise, promise_keys[PROMISE_RESOLUTION]));
    fflush(stdout);
}
