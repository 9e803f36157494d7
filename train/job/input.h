/* Fits a model and its data to each other. That depends on what the family takes, and not on the
 * task: each InputKind has a row. */
#pragma once

#include "train/job/job.h"

typedef struct InputSetup {
    bool (*check_source)(const Recipe *recipe, Arena *arena, Error *err); /* of this kind */
    /* Settles what model.weights and the model decide of the recipe, and completes the request. */
    bool (*before_data)(DataRequest *request, Job *job, Error *err);
    bool (*after_data)(Job *job, Error *err); /* optional: likewise, what the data decides */
    /* What of the model's settings bears on the data. Jobs that agree in it may share theirs. */
    const char *(*model_key)(Arena *arena, const ModelSettings *model);
    /* Describes the samples of a job that predicts, and opens any that `paths` name. */
    bool (*open_unlabelled)(DatasetInfo *data, Job *job, const WeightsMeta *meta, Texts paths,
                            Error *err);
} InputSetup;

extern const InputSetup array_input, text_input;

const InputSetup *job_input(const Job *job);

/* Opens tables as the samples of a job that predicts. `request` has what its input adds. */
bool job_open_rows(Job *job, const WeightsMeta *meta, Texts paths, DataRequest request, Error *err);

/* The folder whose config files describe the job's model: that of the run which it continues, so
 * that a run outlives its starting weights, or else that of model.weights. NULL if there is none.
 */
const char *language_config_folder(Arena *arena, const Job *job);
