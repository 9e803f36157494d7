#include "cli/run/evaluation.h"

#include "cli/recipe/difference.h"
#include "cli/recipe/pretrained.h"
#include "cli/run/data_record.h"
#include "data/sources/source.h"
#include "train/job/pretrained.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define OTHER_SAMPLES \
    "evaluate files that were never trained on, with data.valid=FILES or --split test"

static const SplitFiles *split_source(const DataSettings *data, Split split)
{
    const SplitFiles *sources[SPLIT_COUNT] = {&data->train, &data->valid, &data->test};
    return sources[split];
}

static void recall_training_set(EvalRequest *evaluating, Arena *arena, const char *folder,
                                const WeightsMeta *trained)
{
    evaluating->shape = trained->input;
    evaluating->outputs = trained->outputs;
    data_record_recall_counts(evaluating, arena, folder);
    evaluating->features = trained->features;
    evaluating->target_scales = trained->target_scales;
    if (!trained->class_names)
        return;
    if (evaluating->classes != trained->class_count)
        evaluating->class_samples = NULL;
    evaluating->classes = trained->class_count;
    const char **names = ARENA_NEW(arena, const char *, trained->class_count + 1);
    memcpy(names, trained->class_names, trained->class_count * sizeof *names);
    evaluating->class_names = names;
}

/* A class's number is its place among the training set's folders, which may since have changed. */
static bool check_classes(const Job *job, const WeightsMeta *trained, Error *err)
{
    const WeightsMeta *now = &job->model.meta;
    int64_t c = weights_meta_first_other_class(trained, now);
    return c < 0 || refuse(err,
                           "class %" PRId64 " of the weights is %s, but that of data.train is %s; "
                           "name a data.train with the classes that the run was trained on",
                           c, word_quoted(trained->class_names[c]).text,
                           word_quoted(now->class_names[c]).text);
}

/* A percentage is drawn afresh from whatever data there is now. A run of format 1 must still
 * evaluate, although its split may be one that is no longer made. */
static bool check_holdout(Job *job, const char *folder, Error *err)
{
    if (data_record_holds_out(folder, dataset_info(job->dataset)))
        return true;
    const DataSettings *now = &job->recipe.data;
    const DataSettings *run = job->saved_recipe ? &job->saved_recipe->data : now;
    bool is_overridden = run->valid.percent != now->valid.percent ||
                         difference_text(&job->arena, &data_section, run, now);
    if (is_overridden || data_record_has_holdout(folder))
        return refuse(err,
                      "the part that the run in %s held out cannot be rebuilt, as the data or its "
                      "split is not what the weights were trained with, so what is held out now "
                      "may have been trained on; " OTHER_SAMPLES,
                      folder);
    warnings_add(
        &job->warnings,
        "this result may be too good: the run's data has changed, or an earlier Lockstep "
        "split it differently, so some of these samples may have been trained on; " OTHER_SAMPLES);
    return true;
}

/* The files or folders of a source's inputs. */
static int source_paths(const Path **paths, const SplitFiles *source)
{
    *paths = source->images.text ? &source->images : source->paths;
    return source->images.text ? 1 : source->path_count;
}

typedef enum EvaluationOverlap { OVERLAP_NONE, OVERLAP_SAME, OVERLAP_INSIDE } EvaluationOverlap;

static EvaluationOverlap find_overlap(const char *path, const SplitFiles *source)
{
    char inner[PATH_MAX];
    char outer[PATH_MAX];
    const Path *paths;
    int count = realpath(path, inner) ? source_paths(&paths, source) : 0;
    for (int i = 0; i < count; i++) {
        if (!realpath(paths[i].text, outer))
            continue;
        size_t length = strlen(outer);
        if (strncmp(inner, outer, length) == 0 && (!inner[length] || inner[length] == '/'))
            return inner[length] ? OVERLAP_INSIDE : OVERLAP_SAME;
    }
    return OVERLAP_NONE;
}

static bool check_untrained_file(Job *job, const char *folder, Split split, const char *path,
                                 Error *err)
{
    const DataSettings *run = &job->saved_recipe->data;
    if (data_source(run)->splits_share_folder)
        return true;
    EvaluationOverlap overlap = find_overlap(path, &run->train);
    bool was_named = find_overlap(path, &run->valid) || find_overlap(path, &run->test);
    if (overlap && !was_named)
        return refuse(err,
                      "%s is among the files that the run in %s was trained on; name others as "
                      "data.%s, or evaluate these as data.train with --split train",
                      path, folder, split_names[split]);
    /* A run of format 1 did not leave held-out files out of its training folder. */
    if (overlap == OVERLAP_INSIDE && !folder_has(folder, FILE_DATA))
        warnings_add(&job->warnings,
                     "this result is too good: %s lies in the training folder, so an earlier "
                     "Lockstep trained on it; " OTHER_SAMPLES,
                     path);
    return true;
}

static bool check_untrained_files(Job *job, const char *folder, Split split, Error *err)
{
    const Path *paths;
    int count =
        job->saved_recipe ? source_paths(&paths, split_source(&job->recipe.data, split)) : 0;
    for (int i = 0; i < count; i++)
        if (!check_untrained_file(job, folder, split, paths[i].text, err))
            return false;
    return true;
}

static bool check_has_split(const DataSettings *data, Split split, Error *err)
{
    if (split == SPLIT_VALID && data_holds_out(data))
        split = SPLIT_TRAIN;
    bool has_split = split_has_files(split_source(data, split));
    if (split == SPLIT_TRAIN)
        has_split =
            !data->train.path_count || strcmp(data->train.paths->text, NO_TRAINING_SET) != 0;
    return has_split ||
           refuse(err,
                  "the recipe has no data.%s; give it as an override, or choose another --split",
                  split_names[split]);
}

bool evaluation_open_pretrained(Job *job, Split split, Error *err)
{
    return check_has_split(&job->recipe.data, split, err) && pretrained_open_split(job, split, err);
}

bool evaluation_open(Job *job, const char *folder, Split split, const WeightsMeta *trained,
                     Error *err)
{
    DataSettings *data = &job->recipe.data;
    bool is_held_out = split == SPLIT_VALID && data_holds_out(data);
    if (!check_has_split(data, split, err))
        return false;
    if (split != SPLIT_TRAIN && !check_untrained_files(job, folder, split, err))
        return false;

    EvalRequest *evaluating = ARENA_NEW(&job->arena, EvalRequest, 1);
    job->evaluating = evaluating;
    evaluating->split = split;
    recall_training_set(evaluating, &job->arena, folder, trained);
    bool lacks_shape = !trained->outputs && !data_modality(data)->stated_shape;
    bool lacks_counts =
        job->recipe.loss.class_weights.count == SETTING_BALANCED && !evaluating->class_samples;
    evaluating->opens[SPLIT_TRAIN] = is_held_out || lacks_shape || lacks_counts;
    evaluating->opens[split] = true;
    if (is_held_out && job->saved_recipe) {
        /* Test files are left out of the training set, and so bear on what it holds out. */
        data->test = job->saved_recipe->data.test;
        evaluating->opens[SPLIT_TEST] = !folder_has(folder, FILE_DATA);
    }
    if (!job_open(job, err)) {
        if (is_held_out && !job->dataset)
            error_append(err, "a percentage as data.valid needs the data as it was in training; "
                              "without that, " OTHER_SAMPLES);
        else if (lacks_counts && split != SPLIT_TRAIN && !job->dataset)
            error_append(err, "balanced class weights need data.train, as this run has no record "
                              "of them; without it, set loss.class_weights=null");
        return false;
    }
    return check_classes(job, trained, err) && (!is_held_out || check_holdout(job, folder, err));
}
