/* The files by which another library loads a model. Each InputKind has a row, and so have ONNX and
 * peft. */
#pragma once

#include "cli/export/staging.h"
#include "cli/run/folder.h"
#include "train/job/job.h"

typedef struct ExportRequest {
    Job *job;
    const Snapshot *snapshot;
    const char *run_folder;
    const char *library; /* as --for names it; NULL for the usual one */
} ExportRequest;

typedef struct Exporter {
    const char *libraries; /* that --for may name, between spaces */
    /* Optional. Refuses a model before its weights are read. */
    bool (*check)(const Job *job, Error *err);
    /* Writes the folder, publishes it and says so. */
    bool (*export)(Staging *staging, const ExportRequest *request, Error *err);
    /* Optional. Adds what a run folder needs to be another run's model.weights. */
    bool (*describe_run)(Folder *folder, const Job *job, Error *err);
} Exporter;

extern const Exporter timm_exporter, transformers_exporter, transformers_image_exporter,
    onnx_exporter, peft_exporter;

#define FILE_ADAPTER "adapter_model.safetensors"
#define FILE_ADAPTER_CONFIG "adapter_config.json"

static inline const Exporter *job_exporter(const Job *job)
{
    static const Exporter *const exporters[] = {[INPUT_ARRAYS] = &timm_exporter,
                                                [INPUT_IMAGES] = &timm_exporter,
                                                [INPUT_TOKENS] = &transformers_exporter};
    if (model_has_transformers_names(&job->recipe.model))
        return &transformers_image_exporter;
    return exporters[model_family(&job->recipe.model)->input];
}

/* A name for each output; NULL where classes are only numbers. */
json_t *class_names_json(Arena *arena, const WeightsMeta *meta);

/* Warns of pixels that a library's `transform` does not take, and prints what the caller must do
 * itself. `file` has the mean and std. */
void export_pixel_caveats(Warnings *warnings, const WeightsMeta *meta, const char *transform,
                          const char *file);

/* Writes the tokenizer of a run that has one. */
bool transformers_export_tokenizer(const Folder *folder, const ExportRequest *request, Error *err);

/* For a classifier's config.json. */
const char *transformers_problem_type(const Job *job);

/* The tokens that end generation: the folder's eos_token_id, and the tokenizer's end token. */
bool transformers_read_stops(Tokens *stops, Arena *arena, const char *folder,
                             const Tokenizer *tokenizer, Error *err);
