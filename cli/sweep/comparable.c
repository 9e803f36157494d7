#include "cli/sweep/comparable.h"

#include "cli/sweep/manifest.h"

#include <xxhash.h>

enum { VALID_LOSS, BITS_PER_BYTE, VALID_ACCURACY, TRAIN_LOSS, METRICS };

static const struct {
    const char *name;
    const char *setting; /* that makes a sweep rank by it */
} metrics[METRICS] = {
    [VALID_LOSS] = {METRIC_VALID_LOSS, "train.best_by=loss"},
    [BITS_PER_BYTE] = {METRIC_VALID_BITS_PER_BYTE, "train.best_by=loss"},
    [VALID_ACCURACY] = {METRIC_VALID_ACCURACY, "train.best_by=accuracy"},
    [TRAIN_LOSS] = {METRIC_TRAIN_LOSS, NULL},
};

enum { OBJECTIVE, VALIDATION_SET, TOKENS, CLASS_WEIGHTS, TRAINING_SET, REGULARISERS };

#define VALID_METRICS (BIT(VALID_LOSS) | BIT(BITS_PER_BYTE) | BIT(VALID_ACCURACY))

static const struct {
    const char *name;
    unsigned spoils; /* the metrics whose meaning it changes */
} aspects[ASPECT_COUNT] = {
    [OBJECTIVE] = {"what they predict (the kind of model or loss, or data.mask_rate)",
                   VALID_METRICS | BIT(TRAIN_LOSS)},
    [VALIDATION_SET] = {"their validation samples", VALID_METRICS},
    [TOKENS] = {"their tokens", BIT(VALID_LOSS) | BIT(VALID_ACCURACY) | BIT(TRAIN_LOSS)},
    [CLASS_WEIGHTS] = {"loss.class_weights", BIT(VALID_LOSS) | BIT(TRAIN_LOSS)},
    [TRAINING_SET] = {"their training samples", BIT(TRAIN_LOSS)},
    [REGULARISERS] = {"augmentation, label smoothing or dropout", BIT(TRAIN_LOSS)},
};

/* Of the keys that are named, between spaces. */
static uint64_t hash_keys(Arena *arena, const Item *section, const char *keys, uint64_t hash)
{
    for (int i = 0; i < section->count; i++) {
        if (!strstr(keys, arena_format(arena, " %s ", section->keys[i]->text)))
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
    Objective objective = info->format.text.objective;
    const char *masking = objective == OBJECTIVE_MASKED ? " mask_rate " : "";
    uint64_t training_set = hash_keys(arena, data, " format train samples classes field ", 0);
    bool holds_out = job->recipe.data.valid.percent > 0;

    hashes[OBJECTIVE] =
        hash_keys(arena, data, masking, hash_keys(arena, loss, " type ", objective));
    hashes[VALIDATION_SET] = holds_out ? hash_keys(arena, data, " valid ", training_set)
                                       : hash_keys(arena, data, " valid field ", 0);
    hashes[TOKENS] =
        hash_keys(arena, data, " split ",
                  info->text.tokenizer ? tokenizer_fingerprint(info->text.tokenizer) : 0);
    hashes[CLASS_WEIGHTS] = hash_keys(arena, loss, " class_weights ", 0);
    hashes[TRAINING_SET] = holds_out ? hashes[VALIDATION_SET] : training_set;
    hashes[REGULARISERS] =
        hash_keys(arena, data, " augment ", hash_keys(arena, loss, " label_smoothing ", 0));
}

/* With a validation set, if the job has none. */
static unsigned reported_metrics(const Job *job)
{
    const DatasetInfo *data = dataset_info(job->dataset);
    bool has_bytes = data->format.text.objective == OBJECTIVE_CAUSAL && data->text.tokenizer;
    return BIT(VALID_LOSS) | BIT(TRAIN_LOSS) | (has_bytes ? BIT(BITS_PER_BYTE) : 0) |
           (job->recipe.loss.type == LOSS_MSE ? 0 : BIT(VALID_ACCURACY));
}

bool comparability_add(Comparability *so_far, Job *job, Error *err)
{
    int wanted = job->recipe.train.best_by == BEST_BY_LOSS ? VALID_LOSS : VALID_ACCURACY;
    if (!dataset_info(job->dataset)->samples[SPLIT_VALID])
        wanted = TRAIN_LOSS;
    if (!so_far->trials++) {
        so_far->wanted = wanted;
        so_far->available = ~0U;
        so_far->fingerprint = dataset_info(job->dataset)->fingerprint;
        hash_aspects(so_far->first, job);
    }
    if (wanted != so_far->wanted)
        return refuse(err,
                      "it would be ranked by %s, and others by %s; give all trials a data.valid "
                      "and the same train.best_by",
                      metrics[wanted].name, metrics[so_far->wanted].name);
    so_far->available &= reported_metrics(job);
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

static bool refuse_ranking(const Comparability *all, unsigned sound, Error *err)
{
    int cause = 0;
    while (!all->differs[cause] || !(aspects[cause].spoils & BIT(all->wanted)))
        cause++;
    error_set(err, ERROR_INPUT, "the trials differ in %s, so their %s cannot be compared",
              aspects[cause].name, metrics[all->wanted].name);
    int other = 0;
    while (other < TRAIN_LOSS && !(sound & BIT(other)))
        other++;
    if (other < TRAIN_LOSS)
        error_append(err, "%s can, so set %s%s", metrics[other].name,
                     all->wanted == TRAIN_LOSS ? "a data.valid and " : "", metrics[other].setting);
    else if (cause == VALIDATION_SET)
        error_append(err, "name the same files as data.valid for all, or make a sweep for each");
    else
        error_append(err, "nor can any other metric, so make a sweep for each");
    return false;
}

bool comparability_choose(const char **metric, const Comparability *all, const char *const *keys,
                          int key_count, Error *err)
{
    Comparability found = *all;
    /* Every family and layer has its own name for a rate of dropout. */
    for (int i = 0; i < key_count; i++)
        found.differs[REGULARISERS] |= strstr(keys[i], "drop") != NULL;
    unsigned sound = found.available;
    for (int i = 0; i < ASPECT_COUNT; i++)
        sound &= found.differs[i] ? ~aspects[i].spoils : ~0U;

    int chosen = found.wanted;
    if (chosen == VALID_LOSS && !(sound & BIT(chosen)))
        chosen = BITS_PER_BYTE;
    *metric = metrics[chosen].name;
    return sound & BIT(chosen) || refuse_ranking(&found, sound, err);
}
