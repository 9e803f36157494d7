/* A group is what stays on one side: a subfolder, or one loose image. Groups are offered in a
 * random order, once for each Round, and taken where they bring the split nearer to its aim. */
#include "data/holdout.h"

#include "data/shuffle.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Whole folders meet the percentage if they come within this factor of it. */
static const double tolerance = 1.5;
/* The most that is held out, as a factor, for the sake of one more class or of a second class. */
static const double for_another_class = 1.1, for_a_second_class = 2;

/* Consecutive images of one class and one group. */
typedef struct HoldoutRun {
    const char *folder; /* not terminated; empty for a loose image */
    int32_t length;
    int32_t label;
    int32_t first, count;
} HoldoutRun;

typedef struct HoldoutGroup {
    int32_t first, count; /* of the sorted runs */
    bool is_held;
} HoldoutGroup;

typedef struct HoldoutClass {
    int64_t images, held;
    int wrapping; /* the length of the folders' names that only wrap the whole class */
} HoldoutClass;

typedef struct HoldoutChooser {
    const Holdout *holdout;
    double target; /* images */
    HoldoutClass *classes;
    HoldoutRun *runs;
    HoldoutGroup *groups;
    int64_t group_count;
    FolderSplit split;
} HoldoutChooser;

typedef enum Round {
    ROUND_WITHIN_SHARES,
    ROUND_MISSING_CLASSES,
    ROUND_TOP_UP,
    ROUND_SECOND_CLASS,
} Round;

static const char *path_of(const Samples *samples, int64_t index)
{
    return samples->source->path_in_class(samples, index);
}

/* Of the folders that both paths start with. */
static int common_length(const char *a, const char *b)
{
    int length = 0;
    for (int i = 0; a[i] && a[i] == b[i]; i++)
        if (a[i] == '/')
            length = i + 1;
    return length;
}

/* A class's only folder is a wrapper such as images/, and no patient, if it is larger than the
 * whole validation set. Returns the depth of the deepest image below those. */
static int scan_classes(HoldoutChooser *chooser)
{
    const Samples *samples = chooser->holdout->samples;
    for (int64_t i = 0; i < samples->count; i++)
        chooser->classes[samples->labels[i]].images++;
    int deepest = 0;
    for (int64_t first = 0, end = 0; first < samples->count; first = end) {
        HoldoutClass *class = &chooser->classes[samples->labels[first]];
        end = first + class->images;
        if ((double)class->images > chooser->target)
            class->wrapping = common_length(path_of(samples, first), path_of(samples, end - 1));
        for (int64_t i = first; i < end; i++) {
            int depth = 0;
            for (const char *at = path_of(samples, i) + class->wrapping; *at; at++)
                depth += *at == '/';
            deepest = (int)larger(deepest, depth);
        }
    }
    return deepest;
}

/* Of the first `depth` folders of a path, or of as many as it has. */
static int folder_length(const char *path, int depth)
{
    int length = 0;
    for (int i = 0; path[i] && depth > 0; i++) {
        if (path[i] == '/') {
            length = i + 1;
            depth--;
        }
    }
    return length;
}

static bool are_together(const HoldoutRun *a, const HoldoutRun *b, bool joins_names)
{
    return a->length > 0 && a->length == b->length && (joins_names || a->label == b->label) &&
           memcmp(a->folder, b->folder, a->length) == 0;
}

static int compare_runs(const void *first, const void *second)
{
    const HoldoutRun *a = first;
    const HoldoutRun *b = second;
    int order = a->length - b->length;
    if (order == 0)
        order = memcmp(a->folder, b->folder, a->length);
    return order ? order : a->first - b->first;
}

static int64_t make_runs(HoldoutChooser *chooser)
{
    const Samples *samples = chooser->holdout->samples;
    int64_t count = 0;
    for (int32_t i = 0; i < samples->count; i++) {
        int32_t label = samples->labels[i];
        const char *path = path_of(samples, i) + chooser->classes[label].wrapping;
        HoldoutRun run = {path, folder_length(path, chooser->split.depth), label, i, 1};
        if (count > 0 && are_together(&chooser->runs[count - 1], &run, false))
            chooser->runs[count - 1].count++;
        else
            chooser->runs[count++] = run;
    }
    qsort(chooser->runs, count, sizeof *chooser->runs, compare_runs);
    return count;
}

static void make_groups(HoldoutChooser *chooser)
{
    int64_t run_count = make_runs(chooser);
    const HoldoutRun *runs = chooser->runs;
    chooser->group_count = 0;
    for (int32_t i = 0; i < run_count; i++) {
        if (i > 0 && are_together(&runs[i - 1], &runs[i], chooser->split.joins_names)) {
            chooser->groups[chooser->group_count - 1].count++;
        } else {
            chooser->groups[chooser->group_count++] = (HoldoutGroup){i, 1, false};
            chooser->split.folders += runs[i].length > 0;
        }
    }
}

static double share_of(const HoldoutChooser *chooser, const HoldoutClass *class)
{
    return (double)class->images * chooser->holdout->percent / 100;
}

/* Moves a group to validation with a `sign` of 1, and back with -1. */
static void move(HoldoutChooser *chooser, HoldoutGroup *group, int sign)
{
    FolderSplit *split = &chooser->split;
    const HoldoutRun *runs = chooser->runs + group->first;
    for (int i = 0; i < group->count; i++) {
        HoldoutClass *class = &chooser->classes[runs[i].label];
        split->held_classes -= class->held > 0;
        class->held += (int64_t)sign * runs[i].count;
        split->held_classes += class->held > 0;
        split->held += (int64_t)sign * runs[i].count;
    }
    *(runs->length ? &split->held_folders : &split->held_loose) += sign;
    group->is_held = sign > 0;
}

/* Whether a class of the group has less than its share, or more, or has lost all its images. */
typedef struct HoldoutStanding {
    bool lacks, exceeds, is_emptied;
} HoldoutStanding;

static HoldoutStanding standing_of(const HoldoutChooser *chooser, const HoldoutGroup *group)
{
    HoldoutStanding standing = {0};
    for (int i = 0; i < group->count; i++) {
        const HoldoutClass *class = &chooser->classes[chooser->runs[group->first + i].label];
        standing.lacks |= (double)class->held < share_of(chooser, class);
        standing.exceeds |= (double)class->held > share_of(chooser, class);
        standing.is_emptied |= class->held == class->images;
    }
    return standing;
}

static void offer(HoldoutChooser *chooser, HoldoutGroup *group, Round round)
{
    FolderSplit before = chooser->split;
    bool was_lacking = standing_of(chooser, group).lacks;
    move(chooser, group, 1);
    HoldoutStanding standing = standing_of(chooser, group);
    double factor = (double)chooser->split.held / chooser->target;
    bool is_nearer = factor + (double)before.held / chooser->target < 2 && factor <= tolerance;
    bool adds_class = chooser->split.held_classes > before.held_classes;
    bool is_wanted[] = {
        [ROUND_WITHIN_SHARES] = !standing.exceeds,
        [ROUND_MISSING_CLASSES] = adds_class && (is_nearer || factor <= for_another_class),
        [ROUND_TOP_UP] = was_lacking && is_nearer,
        [ROUND_SECOND_CLASS] =
            before.held_classes == 1 && adds_class && factor <= for_a_second_class,
    };
    if (standing.is_emptied || !is_wanted[round])
        move(chooser, group, -1);
}

static void offer_all(HoldoutChooser *chooser, Round round)
{
    Shuffle shuffle = {
        .seed = chooser->holdout->seed, .purpose = PURPOSE_SPLIT, .count = chooser->group_count};
    for (int64_t position = 0; position < shuffle.count; position++) {
        HoldoutGroup *group = &chooser->groups[shuffle_at(shuffle, position)];
        if (!group->is_held)
            offer(chooser, group, round);
    }
}

static bool try_folders(HoldoutChooser *chooser, int depth, bool joins_names)
{
    chooser->split = (FolderSplit){.depth = depth, .joins_names = joins_names};
    for (int64_t i = 0; i < chooser->holdout->classes; i++)
        chooser->classes[i].held = 0;
    make_groups(chooser);
    for (Round round = 0; round < ROUND_SECOND_CLASS; round++)
        offer_all(chooser, round);
    if ((double)chooser->split.held * tolerance < chooser->target) {
        chooser->split.held = 0;
        return false;
    }
    if (chooser->split.held_classes == 1)
        offer_all(chooser, ROUND_SECOND_CLASS);
    return true;
}

/* A patient may have a folder in several classes, so one name is one group at any depth that allows
 * it. Failing that, the names are taken to be mere numbers, as in cats/1/ and dogs/1/. */
static bool find_folders(HoldoutChooser *chooser, int deepest)
{
    for (int depth = 1; depth <= deepest; depth++)
        if (try_folders(chooser, depth, true))
            return true;
    for (int depth = 1; depth <= deepest; depth++)
        if (try_folders(chooser, depth, false))
            return true;
    return false;
}

static void mark_held(bool *is_held, Groups *groups, const HoldoutChooser *chooser)
{
    groups->count = chooser->group_count;
    for (int32_t i = 0; i < chooser->group_count; i++) {
        HoldoutGroup group = chooser->groups[i];
        const HoldoutRun *runs = chooser->runs + group.first;
        for (const HoldoutRun *run = runs; run < runs + group.count; run++) {
            memset(is_held + run->first, group.is_held, run->count);
            for (int32_t j = 0; j < run->count; j++)
                groups->of_sample[run->first + j] = i;
        }
    }
}

bool holdout_folders(bool *is_held, Groups *groups, FolderSplit *split, const Holdout *holdout,
                     Error *err)
{
    int64_t count = holdout->samples->count;
    HoldoutChooser chooser = {.holdout = holdout,
                              .target = (double)count * holdout->percent / 100,
                              .classes = calloc(holdout->classes, sizeof(HoldoutClass)),
                              .runs = calloc(count, sizeof(HoldoutRun)),
                              .groups = calloc(count, sizeof(HoldoutGroup))};
    bool has_room = chooser.classes && chooser.runs && chooser.groups;
    if (has_room && find_folders(&chooser, scan_classes(&chooser)))
        mark_held(is_held, groups, &chooser);
    *split = chooser.split;
    free(chooser.classes);
    free(chooser.runs);
    free(chooser.groups);
    return has_room || fail_memory(err, "no memory to split %" PRId64 " images", count);
}
