#include "cli/sweep/comparable.h"

#include "cli/sweep/manifest.h"

#include <xxhash.h>

/* A trial is ranked by a validation metric, which is a place in all_metrics, or else by this. */
enum { TRAIN_LOSS = KNOWN_METRICS };

enum { TASK, VALIDATION_SET, TOKENS, CLASS_WEIGHTS, TRAINING_SET, REGULARISERS };

static const char *const aspect_names[ASPECT_COUNT] = {
    [TASK] = "what they predict (the kind of model or loss, or data.mask_rate)",
    [VALIDATION_SET] = "their validation samples",
    [TOKENS] = "their tokens",
    [CLASS_WEIGHTS] = "loss.class_weights",
    [TRAINING_SET] = "their training samples",
    [REGULARISERS] = "augmentation, label smoothing or dropout",
};

/* Whether a difference in this aspect changes what the criterion means. */
static bool spoils(int aspect, int criterion)
{
    if (criterion == TRAIN_LOSS)
        return aspect != VALIDATION_SET;
    const Metric *metric = all_metrics[criterion];
    return aspect == TASK || aspect == VALIDATION_SET ||
           (aspect == TOKENS && !metric->is_per_byte) ||
           (aspect == CLASS_WEIGHTS && metric->follows_loss);
}

static ShortText criterion_name(int criterion)
{
    ShortText name = {METRIC_TRAIN_LOSS};
    if (criterion != TRAIN_LOSS)
        snprintf(name.text, sizeof name.text, "valid %s", all_metrics[criterion]->words);
    return name;
}

const Metric *criterion_metric(const char *name)
{
    for (int i = 0; i < KNOWN_METRICS; i++)
        if (strcmp(name, criterion_name(i).text) == 0)
            return all_metrics[i];
    return &loss_metric;
}

/* Hashes the values of the space-separated `keys`, which may be NULL. */
static uint64_t hash_keys(Arena *arena, const Item *section, const char *keys, uint64_t hash)
{
    for (int i = 0; i < section->count; i++) {
        if (!words_include(keys, section->keys[i]->text))
            continue;
        const char *text = document_write(arena, section->values[i]);
        hash = XXH3_64bits_withSeed(text, strlen(text), hash);
    }
    return hash;
}

/* Every setting is repeated with the same values of data.split_seed, so that is left out. */
static void hash_aspects(uint64_t hashes[ASPECT_COUNT], Job *job)
{
    Arena *arena = &job->arena;
    const DatasetInfo *info = dataset_info(job->dataset);
    const Item *data = settings_write(&job->recipe.data, &data_section, arena);
    const Item *loss = settings_write(&job->recipe.loss, &loss_section, arena);
    uint64_t training_set = hash_keys(arena, data, "format train samples classes field columns", 0);
    bool holds_out = data_holds_out(&job->recipe.data);

    hashes[TASK] = hash_keys(arena, data, job->task->data_keys, job->recipe.task);
    hashes[VALIDATION_SET] = holds_out ? hash_keys(arena, data, "valid folds", training_set)
                                       : hash_keys(arena, data, "valid field", 0);
    hashes[TOKENS] =
        hash_keys(arena, data, "split",
                  info->text.tokenizer ? tokenizer_fingerprint(info->text.tokenizer) : 0);
    hashes[CLASS_WEIGHTS] = hash_keys(arena, loss, "class_weights", 0);
    hashes[TRAINING_SET] = holds_out ? hashes[VALIDATION_SET] : training_set;
    hashes[REGULARISERS] =
        hash_keys(arena, data, "augment", hash_keys(arena, loss, "label_smoothing", 0));
}

bool comparability_add(Comparability *so_far, Job *job, Error *err)
{
    int wanted = (int)job->recipe.train.best_by;
    if (!dataset_info(job->dataset)->samples[SPLIT_VALID])
        wanted = TRAIN_LOSS;
    if (!so_far->trials++) {
        so_far->wanted = wanted;
        so_far->fingerprint = dataset_info(job->dataset)->fingerprint;
        hash_aspects(so_far->first, job);
    }
    if (wanted != so_far->wanted)
        return refuse(err,
                      "it would be ranked by %s, and others by %s; give all trials a data.valid "
                      "and the same train.best_by",
                      criterion_name(wanted).text, criterion_name(so_far->wanted).text);
    for (int i = 0; i < KNOWN_METRICS; i++)
        so_far->is_missing[i] |= !job_reports(job, all_metrics[i]);
    uint64_t hashes[ASPECT_COUNT];
    hash_aspects(hashes, job);
    /* Other paths may hold the same samples. */
    if (dataset_info(job->dataset)->fingerprint == so_far->fingerprint) {
        hashes[VALIDATION_SET] = so_far->first[VALIDATION_SET];
        hashes[TRAINING_SET] = so_far->first[TRAINING_SET];
    }
    for (int i = 0; i < ASPECT_COUNT; i++)
        so_far->differs[i] |= hashes[i] != so_far->first[i];
    return true;
}

/* The first aspect that differs and so spoils the criterion, or -1. */
static int find_spoiler(const Comparability *all, int criterion)
{
    for (int aspect = 0; aspect < ASPECT_COUNT; aspect++)
        if (all->differs[aspect] && spoils(aspect, criterion))
            return aspect;
    return -1;
}

static bool refuse_ranking(const Comparability *all, int other, Error *err)
{
    int cause = find_spoiler(all, all->wanted);
    error_set(err, ERROR_INPUT, "the trials differ in %s, so their %s cannot be compared",
              aspect_names[cause], criterion_name(all->wanted).text);
    if (other < KNOWN_METRICS)
        error_append(err, "%s can, so set %strain.best_by=%s", criterion_name(other).text,
                     all->wanted == TRAIN_LOSS ? "a data.valid and " : "",
                     all_metrics[other]->is_per_byte ? loss_metric.name : all_metrics[other]->name);
    else if (cause == VALIDATION_SET)
        error_append(err, "name the same files as data.valid for all, or make a sweep for each");
    else
        error_append(err, "nor can any other metric, so make a sweep for each");
    return false;
}

bool comparability_choose(const char **criterion, const Comparability *all, const char *const *keys,
                          int key_count, Arena *arena, Error *err)
{
    Comparability found = *all;
    /* Every family and layer has its own name for a rate of dropout. */
    for (int i = 0; i < key_count; i++)
        found.differs[REGULARISERS] |= strstr(keys[i], "drop") != NULL;
    int chosen = found.wanted;
    if (find_spoiler(&found, chosen) >= 0) {
        chosen = 0;
        while (chosen < KNOWN_METRICS &&
               (found.is_missing[chosen] || find_spoiler(&found, chosen) >= 0))
            chosen++;
        /* The loss for each byte stands in for the loss, where only the tokenizers differ. */
        bool stands_in = all_metrics[found.wanted] == &loss_metric && chosen < KNOWN_METRICS &&
                         all_metrics[chosen]->is_per_byte;
        if (!stands_in)
            return refuse_ranking(&found, chosen, err);
    }
    *criterion = arena_format(arena, "%s", criterion_name(chosen).text);
    return true;
}
