#include "train/job/job.h"

#include "base/os/system.h"
#include "data/loader.h"
#include "train/job/advice.h"
#include "train/job/consistency.h"
#include "train/job/controls.h"
#include "train/job/downloads.h"
#include "train/job/input.h"
#include "train/job/memory_check.h"
#include "train/job/plausible.h"
#include "train/job/precision.h"
#include "train/job/target_scales.h"
#include "train/tasks/loss.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

static bool check_best_by(Job *job, Error *err)
{
    const Task *task = job->task;
    if (metric_find(task->metrics, job_best_by(job)) >= 0)
        return true;
    const char *names[KNOWN_METRICS + 1] = {0};
    for (int i = 0; task->metrics[i]; i++)
        names[i] = task->metrics[i]->name;
    return settings_refuse(err, &job->recipe.train.origin, "best_by",
                           "%s with %s has no %s; use %s", task->name,
                           loss_section.fields->choices[task->loss], job_best_by(job)->name,
                           words_joined(&job->arena, names));
}

Predictions job_predictions(const Job *job, Split split)
{
    LabelKind kind = job->task->targets->label_kind;
    int64_t samples = dataset_info(job->dataset)->samples[split];
    int64_t outputs = job->model.meta.outputs;
    bool is_kept = kind != LABELS_NONE && samples * outputs <= MAX_PREDICTED_OUTPUTS;
    return (Predictions){.kind = kind, .count = is_kept ? samples : 0, .width = outputs};
}

bool job_check_predictions(const Job *job, Split split, const char *use, Error *err)
{
    int64_t samples = dataset_info(job->dataset)->samples[split];
    return job_predictions(job, split).count == samples ||
           refuse(err,
                  "%s needs every sample's outputs, and %s of %s are past the limit of %s in all; "
                  "evaluate fewer samples",
                  use, counted(samples, "sample").text,
                  counted(job->model.meta.outputs, "output").text,
                  count_text(MAX_PREDICTED_OUTPUTS).text);
}

/* What only the data can tell. */
static bool check_best_by_is_known(const Job *job, Error *err)
{
    const Origin *origin = &job->recipe.train.origin;
    const Metric *metric = job_best_by(job);
    if (metric->needs_predictions && !job_check_predictions(job, SPLIT_VALID, metric->name, err))
        return settings_fail(err, origin, "best_by");
    return job_reports(job, metric) ||
           settings_refuse(err, origin, "best_by",
                           "%s needs the tokens' text; name a data.tokenizer, or use loss",
                           metric->name);
}

bool job_reports(const Job *job, const Metric *metric)
{
    if (metric->is_per_byte && !dataset_info(job->dataset)->text.tokenizer)
        return false;
    return metric_find(job->task->metrics, metric) >= 0;
}

const InputSetup *job_input(const Job *job)
{
    static const InputSetup *const setups[] = {
        [INPUT_ARRAYS] = &array_input, [INPUT_IMAGES] = &array_input, [INPUT_TOKENS] = &text_input};
    return setups[model_family(&job->recipe.model)->input];
}

/* A table has either labels, or the prompts and answers of a causal language model. */
static bool check_columns(const Job *job, Error *err)
{
    const DataSettings *data = &job->recipe.data;
    const ColumnSettings *columns = &data->columns;
    bool names_answers =
        columns->prompt.count || columns->completion || columns->messages || columns->system;
    bool names_inputs = columns->text.count || columns->image || columns->features.count;
    if (job->task == &causal_lm_task && data_has_answers(data))
        return !names_inputs ||
               settings_refuse(err, &columns->origin, NULL,
                               "causal_lm learns a table's answers; name prompt and completion, or "
                               "messages; to learn whole texts, use format: text with data.field");
    if (names_answers)
        return settings_refuse(
            err, &columns->origin, NULL,
            "prompt, completion, messages and system are for causal_lm, with no "
            "label; remove those keys, or else the label and use a model such as gpt2");
    return !data_has_answers(data) ||
           settings_refuse(err, &columns->origin, "label",
                           "this key is required; name the column of classes or numbers");
}

/* A run keeps the split that it began with. If its recipe lacks the key, copies went anywhere. */
static void recall_copies(Job *job)
{
    DataSettings *data = &job->recipe.data;
    const DataSettings *run = job->saved_recipe ? &job->saved_recipe->data : data;
    if ((job->saved_recipe || job->repeats_run) && !settings_given(&data->origin, "copies"))
        data->copies = settings_given(&run->origin, "copies") ? run->copies : COPIES_ANYWHERE;
}

bool job_place(Job *job, const Item *document, Error *err)
{
    Recipe *recipe = &job->recipe;
    ParallelSettings *parallel = &recipe->parallel;
    job->warnings.arena = job->notes.arena = job->first_notes.arena = &job->arena;
    if (!recipe_read(recipe, document, &job->arena, err))
        return false;
    job->task = tasks[recipe->task];
    recall_copies(job);
    if (!check_columns(job, err) || !job_input(job)->check_source(recipe, &job->arena, err))
        return false;
    if (!job_was_accepted(job) && !task_check_data_keys(job->task, &recipe->data, &job->arena, err))
        return false;
    job->batch_grows_with_devices = recipe->batch.per_device;
    job->micro_is_default = !recipe->batch.micro && !recipe->batch.per_device;
    if (!batch_resolve(&recipe->batch, job->group ? job->group->size : parallel->devices.count,
                       &job->warnings, err))
        return false;
    if (!check_best_by(job, err) || !downloads_resolve(job, err))
        return false;
    if (job->predicting)
        placement_confine(parallel);
    if (job->predicting && job->task->predicts_in_fp32)
        recipe->train.precision = PRECISION_FP32;
    return placement_choose(&job->placement, parallel, &recipe->batch, job->planning,
                            &job->warnings, err) &&
           precision_resolve(job, err);
}

static bool plan_time(Job *job, Error *err)
{
    const Recipe *recipe = &job->recipe;
    const TrainSettings *train = &recipe->train;
    int64_t samples = dataset_info(job->dataset)->samples[SPLIT_TRAIN];
    if (samples < recipe->batch.global)
        return settings_refuse(err, &recipe->batch.origin, "global",
                               "%" PRId64 " is more than the %" PRId64
                               " training samples; use a smaller batch",
                               recipe->batch.global, samples);
    if (recipe->batch.micro == 1 && dataset_info(job->dataset)->format.mixes)
        return settings_refuse(err, &recipe->data.origin, "augment",
                               "mixup and cutmix find partners within a micro-batch, and a "
                               "micro-batch has one sample; raise batch.micro");
    Timeline *timeline = &job->timeline;
    *timeline = (Timeline){recipe->batch.global, samples / recipe->batch.global,
                           .step_tokens = (double)recipe->batch.global *
                                          dataset_info(job->dataset)->text.sample_tokens};
    const Origin *origin = &train->origin;
    if (!timeline_steps(&timeline->steps, timeline, train->duration, origin, "duration", err))
        return false;
    if (!timeline->steps)
        return settings_refuse(err, origin, "duration", "it must be at least 1 step");
    if (!timeline_steps(&job->eval_every, timeline, train->eval_every, origin, "eval_every", err))
        return false;
    if (!timeline_steps(&job->checkpoint_every, timeline, train->checkpoint_every, origin,
                        "checkpoint_every", err))
        return false;
    if (!timeline_steps(&job->log_every, timeline, train->log_every, origin, "log_every", err))
        return false;
    return schedule_init(&job->schedule, &recipe->lr, timeline, &job->warnings, err);
}

/* The expected number of targets in a step. It scales the loss, so it must not depend on the step.
 */
static int64_t nominal_targets(const BatchSettings *batch, const DatasetInfo *data)
{
    return larger(1, llround((double)batch->global * data->sample_targets));
}

static WeightsMeta describe_input(const DataSettings *settings, const DatasetInfo *data)
{
    WeightsMeta meta = {data->format.shape, settings->normalize.mean, settings->normalize.std,
                        .class_names = data->class_names, .class_count = data->classes};
    meta.features = data->features;
    /* Regression has no classes, but a table names its targets. */
    if (data->class_names && !data->classes)
        meta.class_count = data->format.values;
    meta.bit_depth = settings->bit_depth < FULL_BIT_DEPTH ? settings->bit_depth : 0;
    /* Only a format that reads image files has these keys. */
    if (settings->crop_fraction > 0) {
        meta.resize = section_find(&data_section, "resize")->choices[settings->resize];
        meta.crop_fraction = settings->crop_fraction;
        meta.interpolation =
            section_find(&data_section, "interpolation")->choices[settings->interpolation];
    }
    return meta;
}

static bool compile_model(Job *job, const DatasetInfo *data, int64_t outputs, Error *err)
{
    const Recipe *recipe = &job->recipe;
    const BatchSettings *batch = &recipe->batch;
    ModelRequest request = {
        .model = &recipe->model,
        .loss = &recipe->loss,
        .build_loss = job->predicting ? outputs_build : job->task->build_loss,
        .precision = recipe->train.precision,
        .predicting = job->predicting,
        .forward_only = job->forward_only,
        .format = data->format,
        .meta = describe_input(&recipe->data, data),
        .outputs = outputs,
        .classes = data->classes,
        .class_samples = data->class_samples,
        .counted_samples = data->counted_samples,
        .seed = recipe->seed,
        .step_targets = nominal_targets(batch, data),
        .micro_batch_size = batch->micro,
        .norm_group = batch->norm_group,
        .fuses_norms =
            job->placement.backend->fuses_norms && recipe->train.precision != PRECISION_FP16,
        .saves_traffic = job->placement.backend->saves_traffic,
        .show_stage = job->show_stage,
    };
    return model_compile(&job->model, &job->arena, &request, err);
}

static bool prepare_training(Job *job, Error *err)
{
    Recipe *recipe = &job->recipe;
    const BatchSettings *batch = &recipe->batch;
    const DatasetInfo *data = dataset_info(job->dataset);
    recipe->data.normalize = data->normalize;
    int64_t outputs = larger(data->classes, data->format.values);
    if (job->evaluating && job->evaluating->outputs)
        outputs = job->evaluating->outputs;
    bool has_labels = job->task->targets->label_kind != LABELS_NONE;
    if (has_labels && model_field(&recipe->model, "classes") && !recipe->model.classes)
        recipe->model.classes = outputs;
    StepSize step = {batch_micro_batches(batch), batch->global / batch->norm_group,
                     nominal_targets(batch, data)};
    UpdateOptions options = {recipe->train.clip_norm, recipe->lr.layer_decay, recipe->train.ema,
                             model_family(&recipe->model)};
    return compile_model(job, data, outputs, err) &&
           dataset_check_labels(job->dataset, job->model.meta.outputs, err) &&
           optimizer_init(&job->optimizer, &recipe->optimizer, &job->model, step, options,
                          &job->arena, err);
}

/* Defaults, shorthands and absolute paths make a recipe grow, and a run must read its own copy. */
static bool check_resolved_size(Job *job, Error *err)
{
    ScratchArena arena = {0};
    const char *text = job_recipe_text(&arena, job);
    Item *copy;
    return document_parse_value(&copy, &arena, text, job->recipe.origin.item->place,
                                "in full, as a run folder keeps it", err) ||
           fail_remedy(err, "shorten it with repeat, or name folders in place of their files");
}

uint64_t job_data_key(Job *job)
{
    Arena *arena = &job->arena;
    DataSettings data = job->recipe.data;
    data.workers = 0;
    const char *text =
        arena_format(arena, "%s %d %d %s%s", job->task->name, job->saved_recipe != NULL,
                     job->placement.backend->pads_attention,
                     document_write(arena, settings_write(&data, &data_section, arena)),
                     job_input(job)->model_key(arena, &job->recipe.model));
    return XXH3_64bits(text, strlen(text));
}

/* Also settles what the weights and the data decide of the recipe, and checks that all ranks agree.
 */
static bool open_data(Job *job, Error *err)
{
    HostShared host_shared = job->group ? consistency_host_shared(job->group) : (HostShared){0};
    DataRequest request = {
        job->group ? &host_shared : NULL,
        .targets = job->task->targets,
        job->warn,
        .warnings = &job->warnings,
        job->report_work,
        .evaluating = job->evaluating,
        .features = job->evaluating ? job->evaluating->features : NULL,
        .has_run = job->saved_recipe || job->in_sweep,
        .task_is_inferred =
            !settings_given(&job->recipe.origin, "task") && !job->saved_recipe && !job->in_sweep,
    };
    const InputSetup *input = job_input(job);
    if (!input->before_data(&request, job, err))
        return false;
    if (!check_resolved_size(job, err))
        return false;
    if (job->group && !consistency_check_settings(job, err))
        return false;
    if (!job->dataset && !dataset_open(&job->dataset, &job->recipe.data, request, err))
        return false;
    if (job->group && !consistency_check_data(job, err))
        return false;
    return !input->after_data || input->after_data(job, err);
}

Workload job_workload(const Job *job)
{
    const Graph *graph = job_usual_graph(job);
    double flops = graph_flops(graph, (Range){0, graph->node_count});
    return (Workload){batch_micro_batches(&job->recipe.batch), flops / graph->node_count};
}

/* Only a compiled model knows its shapes. One that does not compile is refused next. */
static void fit_default_micro(Job *job)
{
    BatchSettings *batch = &job->recipe.batch;
    /* A run keeps the default that it began with. */
    bool began_as_usual = job->saved_recipe && job->saved_recipe->batch.micro == batch->micro;
    if (began_as_usual || (batch->micro == batch->global && !job->recipe.model.lora.rank))
        return;
    Job variant;
    Error ignored;
    if (job_vary(&variant, job, job_variation(job), &ignored))
        batch_set_micro(batch, batch_default_micro(batch, &variant.model));
    arena_free(&variant.arena);
}

/* Each CPU device has its own activations, and its threads share them. */
static void adapt_devices(Job *job)
{
    Placement *placement = &job->placement;
    Workload workload = job_workload(job);
    placement_adapt(placement, workload, MAX_RANKS);
    int fastest = placement->devices;
    while (placement->devices > 1 && !memory_host_has_room(job))
        placement_adapt(placement, workload, placement->devices - 1);
    if (placement->devices < fastest)
        notes_add(&job->notes, "memory", "it has room for only %d of %d devices",
                  placement->devices, fastest);
}

/* As many as have room, unless fewer take no more rounds. */
static void adapt_streams(Job *job)
{
    Placement *placement = &job->placement;
    placement->streams = MAX_STREAMS;
    while (placement->streams > 1 && !memory_device_has_room(job))
        placement->streams--;
    placement->streams = (int)divide_up(job_micro_batches(job, 0).count, job_rounds(job));
}

bool job_open(Job *job, Error *err)
{
    if (!open_data(job, err))
        return false;
    if (!job->evaluating && !plan_time(job, err))
        return false;
    if (job->micro_is_default)
        fit_default_micro(job);
    Recipe *recipe = &job->recipe;
    placement_leave_out_idle(&job->placement, &recipe->parallel,
                             batch_micro_batches(&recipe->batch));
    if (!prepare_training(job, err) || !target_scales_choose(job, err))
        return false;
    if (!job->evaluating && !check_best_by_is_known(job, err))
        return false;
    if (!job->evaluating && !controls_check(job, err))
        return false;
    if (!plausible_check(job, err))
        return false;
    job->held_bytes = system_held_bytes();
    if (job->placement.is_adaptive)
        adapt_devices(job);
    if (recipe->parallel.streams == SETTING_AUTO && !job->evaluating)
        adapt_streams(job);
    placement_warn_of_shared_cores(&job->placement, &job->warnings);
    if (!job->evaluating)
        advise(job);
    return memory_check_host(job, err) ||
           placement_warn_if_planning(job->planning, &job->warnings, err);
}

bool job_open_rows(Job *job, const WeightsMeta *meta, Texts paths, DataRequest request, Error *err)
{
    request.targets = &class_targets; /* which add no field, and whose labels nothing reads */
    request.features = meta->features;
    request.warnings = &job->warnings;
    request.report_work = job->report_work;
    request.evaluating = &(EvalRequest){.shape = meta->input, .outputs = meta->outputs};
    return dataset_open_rows(&job->dataset, &job->recipe.data, request, paths, &job->arena, err);
}

bool job_open_trained(Job *job, const WeightsMeta *meta, Texts paths, Error *err)
{
    placement_warn_of_shared_cores(&job->placement, &job->warnings);
    DatasetInfo data = {0};
    return job_input(job)->open_unlabelled(&data, job, meta, paths, err) &&
           compile_model(job, &data, meta->outputs, err) &&
           target_scales_apply(job, meta->target_scales, err);
}

Variation job_variation(const Job *job)
{
    const Recipe *recipe = &job->recipe;
    return (Variation){recipe->batch.micro, recipe->batch.norm_group, recipe->model.recompute,
                       job->placement.devices, job->placement.streams};
}

bool job_vary(Job *variant, const Job *job, Variation variation, Error *err)
{
    *variant = *job;
    variant->arena = (Arena){0};
    variant->warnings = (Warnings){.arena = &variant->arena};
    variant->notes = (Notes){.arena = &variant->arena};
    variant->show_stage = NULL;
    variant->recipe.batch.micro = variation.micro;
    variant->recipe.batch.norm_group = variation.norm_group;
    variant->recipe.model.recompute = variation.recompute;
    variant->placement.streams = variation.streams;
    if (variation.devices != job->placement.devices)
        placement_resize(&variant->placement, variation.devices);
    return prepare_training(variant, err);
}

void job_free(Job *job)
{
    if (job->dataset && !job->borrows_dataset)
        dataset_free(job->dataset);
    arena_free(&job->arena);
}

const char *job_recipe_text(Arena *arena, const Job *job)
{
    return document_write(arena, settings_write(&job->recipe, &recipe_section, arena));
}

const Graph *job_usual_graph(const Job *job)
{
    double length = dataset_info(job->dataset)->text.sample_tokens;
    int64_t tokens = llround((double)job->recipe.batch.micro * length);
    return job->model
        .training[length_bucket_of(&job->model.length_buckets, tokens, llround(length))];
}

/* A device's other threads would be idle while its first one loaded, so their cores count as spare.
 */
int64_t job_host_workers(const Job *job)
{
    int devices = job->placement.host_devices;
    if (job->recipe.data.workers != SETTING_AUTO)
        return job->recipe.data.workers;
    return loader_auto_workers(job->dataset, devices,
                               (int)larger(job->placement.host_cores - devices, 0));
}

Range job_micro_batches(const Job *job, int rank)
{
    return range_part(batch_micro_batches(&job->recipe.batch), job->placement.devices, rank);
}

/* A profile times each call, so it runs nothing beside one. */
int job_streams(const Job *job)
{
    if (job->placement.backend->devices_are_threads || job->profiling)
        return 1;
    return (int)smaller(job->placement.streams, job_micro_batches(job, 0).count);
}

int64_t job_rounds(const Job *job)
{
    return divide_up(job_micro_batches(job, 0).count, job_streams(job));
}

int job_counts(Count counts[MAX_COUNTS], const Job *job, const StepState *state)
{
    const char *parts = data_modality(&job->recipe.data)->token_unit_name;
    counts[0] = (Count){"samples", state->steps * job->timeline.global_batch};
    counts[1] = (Count){parts, state->tokens};
    return parts ? 2 : 1;
}
