#include "data/holdout.h"

#include "data/shuffle.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int rising(const void *first, const void *second)
{
    int32_t a = *(const int32_t *)first;
    int32_t b = *(const int32_t *)second;
    return (a > b) - (a < b);
}

/* Sets how many each class gives, by label, and returns their sum. `labels` has room for one for
 * each sample. It rounds the running total and not each class, so that many small classes still
 * give their part. */
static int64_t share_out(int32_t *shares, int32_t *labels, const Samples *samples, double percent)
{
    int64_t classes = 0;
    for (int64_t i = 0; i < samples->count; i++)
        if (samples->labels[i] != NO_TARGET && shares[samples->labels[i]]++ == 0)
            labels[classes++] = samples->labels[i];
    qsort(labels, classes, sizeof *labels, rising);
    int64_t held = 0;
    int64_t seen = 0;
    for (int64_t i = 0; i < classes; i++) {
        int64_t members = shares[labels[i]];
        seen += members;
        int64_t owed = llround((double)seen * percent / 100) - held;
        int64_t most = smaller((int64_t)ceil((double)members * percent / 100), members - 1);
        held += shares[labels[i]] = (int32_t)larger(smaller(owed, most), 0);
    }
    return held;
}

/* Each class gives those of its samples that come first in a random order. */
static void draw(bool *is_held, int32_t *shares, int64_t owed, const Samples *samples,
                 uint64_t seed)
{
    Shuffle shuffle = {.seed = seed, .purpose = PURPOSE_SPLIT, .count = samples->count};
    for (int64_t position = 0; owed > 0; position++) {
        int64_t index = shuffle_position_of(shuffle, position);
        int32_t label = samples->labels[index];
        if (label != NO_TARGET && shares[label] > 0) {
            is_held[index] = true;
            shares[label]--;
            owed--;
        }
    }
}

static void note_folders(const FolderSplit *split, const Holdout *holdout,
                         const DataRequest *request)
{
    Notes *notes = request->notes;
    const char *parts = arena_format(notes->arena, "%" PRId64 " of %" PRId64 " subfolders",
                                     split->held_folders, split->folders);
    if (split->depth > 1)
        parts = arena_format(notes->arena, "%s %d levels below the classes", parts, split->depth);
    if (split->held_loose)
        parts =
            arena_format(notes->arena, "%s and %" PRId64 " loose images", parts, split->held_loose);
    const char *lacking = "";
    if (split->held_classes < holdout->classes)
        lacking = arena_format(notes->arena, "; they have %" PRId64 " of the %" PRId64 " classes",
                               split->held_classes, holdout->classes);
    notes_add(notes, "split", "validation is %s, held out whole (%.3g%% of the images)%s%s", parts,
              100.0 * (double)split->held / (double)holdout->samples->count,
              split->joins_names ? "" : ", with each class's folders apart", lacking);
    if (split->held_classes == 1 && holdout->classes > 1 && request->warnings)
        warnings_add(request->warnings, "the subfolders that data.valid holds out are all of one "
                                        "class; raise the percentage");
}

static void note_samples(bool has_folders, const Holdout *holdout, const DataRequest *request)
{
    notes_add(request->notes, "split", "validation is a random %g%% of %s%s", holdout->percent,
              request->targets->holdout_phrase,
              has_folders ? ", image by image: there are too few subfolders to hold out whole"
                          : "");
}

static bool choose_groups(bool *is_held, int64_t *held, Groups groups, const Holdout *holdout,
                          const DataRequest *request, Error *err)
{
    if (!holdout_groups(is_held, groups, holdout, err))
        return false;
    const Samples *samples = holdout->samples;
    *held = 0;
    for (int64_t i = 0; i < samples->count; i++)
        *held += is_held[i];
    double percent = 100.0 * (double)*held / (double)samples->count;
    ShortText part = holdout->folds ? short_text("fold %d of %d (%.3g%%)", holdout->fold,
                                                 holdout->folds, percent)
                                    : short_text("a random %.3g%%", percent);
    ShortText whole = short_text(", with each of %s whole", counted(groups.count, "group").text);
    notes_add(request->notes, "split", "validation is %s of %s%s", part.text,
              request->targets->holdout_phrase, groups.of_sample ? whole.text : "");
    return true;
}

/* Sets `groups` to what it has kept whole. They may lie in `scratch`. */
static bool choose(bool *is_held, int64_t *held, Groups *groups, int32_t *scratch,
                   const Holdout *holdout, const DataRequest *request, Error *err)
{
    const Samples *samples = holdout->samples;
    FolderSplit split = {0};
    Groups folders = {scratch, 0};
    if (samples->source->path_in_class && !holdout_folders(is_held, &folders, &split, holdout, err))
        return false;
    *groups = split.held ? folders : samples->groups;
    if (holdout->folds || samples->groups.of_sample)
        return choose_groups(is_held, held, *groups, holdout, request, err);
    *held = split.held;
    if (split.held) {
        note_folders(&split, holdout, request);
        return true;
    }
    int32_t *shares = calloc(holdout->classes, sizeof *shares);
    if (!shares)
        return fail_memory(err, "no memory to split %" PRId64 " classes", holdout->classes);
    *held = share_out(shares, scratch, holdout->samples, holdout->percent);
    draw(is_held, shares, *held, holdout->samples, holdout->seed);
    free(shares);
    note_samples(split.folders > 0, holdout, request);
    return true;
}

typedef struct Mending {
    bool *is_held;
    Groups groups;
    const Holdout *holdout;
} Mending;

static bool mend(void *subject, Error *err)
{
    const Mending *job = subject;
    const uint64_t *keys = job->holdout->samples->keys;
    return !keys || holdout_join_copies(job->is_held, job->groups, keys, job->holdout, err);
}

/* `is_held` has room for a second set of marks. */
static bool join_copies(bool *is_held, int64_t *held, Groups groups, const Holdout *holdout,
                        const DataRequest *request, Error *err)
{
    int64_t count = holdout->samples->count;
    const bool *was_held = memcpy(is_held + count, is_held, count);
    if (!host_shared_compute(is_held, count, request->host_shared, mend,
                             &(Mending){is_held, groups, holdout}, err))
        return false;
    int64_t moved = 0;
    for (int64_t i = 0; i < count; i++) {
        moved += is_held[i] != was_held[i];
        *held += is_held[i] - was_held[i];
    }
    if (moved)
        notes_add(request->notes, "split",
                  "%s then changed sides to keep copies together, which leaves validation %.3g%%",
                  counted(moved, "sample").text, 100.0 * (double)*held / (double)count);
    return true;
}

bool holdout_choose(int32_t *order, int64_t *held, const Holdout *holdout,
                    const DataRequest *request, Error *err)
{
    int64_t count = holdout->samples->count;
    bool *is_held = calloc(2 * count, sizeof *is_held);
    if (!is_held)
        return fail_memory(err, "no memory to split %" PRId64 " samples", count);
    Groups groups;
    bool chosen = choose(is_held, held, &groups, order, holdout, request, err);
    if (chosen && *held)
        chosen = join_copies(is_held, held, groups, holdout, request, err);
    if (chosen) {
        int64_t next[] = {0, count - *held};
        for (int32_t i = 0; i < count; i++)
            order[next[is_held[i]]++] = i;
    }
    free(is_held);
    return chosen;
}
