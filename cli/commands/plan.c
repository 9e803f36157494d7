#include "cli/sweep/plan.h"
#include "cli/run/session.h"
#include "cli/show/output.h"
#include "cli/show/plan_text.h"
#include "parallel/mpi/load.h"
#include "train/job/advice.h"
#include "train/job/memory_check.h"

static void show_stage(const char *stage, const Graph *graph)
{
    plan_print_graph(stdout, stage, graph);
}

static void append_notes(json_t *list, const Notes *notes)
{
    for (const Note *note = notes->items; note < notes->items + notes->count; note++)
        json_array_append_new(
            list, json_pack("{s:s, s:o}", "subject", note->subject, "text", json_text(note->text)));
}

static json_t *describe(const Job *job)
{
    const BatchSettings *batch = &job->recipe.batch;
    const Placement *placement = &job->placement;
    const DatasetInfo *data = dataset_info(job->dataset);
    json_t *micro_batches = json_array();
    for (int rank = 0; rank < placement->devices; rank++)
        json_array_append_new(micro_batches, json_integer(job_micro_batches(job, rank).count));
    json_t *notes = json_array();
    append_notes(notes, &job->first_notes);
    append_notes(notes, &data->notes);
    append_notes(notes, &job->notes);
    DiskEstimate disk = disk_estimate(job, job->recipe.train.keep_checkpoints);
    Buckets buckets = buckets_cut(&job->model, buffers_topology(job));

    const JsonMember members[] = {
        {"parameters", json_integer(job->model.parameters)},
        {"frozen_parameters", json_integer(job->model.frozen_parameters)},
        {"flops_per_sample", json_number(plan_sample_flops(job))},
        {"train_samples", json_integer(data->samples[SPLIT_TRAIN])},
        {"valid_samples", json_integer(data->samples[SPLIT_VALID])},
        {"global_batch", json_integer(batch->global)},
        {"micro_batch", json_integer(batch->micro)},
        {"norm_group", json_integer(batch->norm_group)},
        {"steps", json_integer(job->timeline.steps)},
        {"steps_per_epoch", json_integer(job->timeline.epoch_steps)},
        {"epochs", json_number((double)job->timeline.steps / (double)job->timeline.epoch_steps)},
        {"peak_lr", json_number(job->schedule.peak)},
        {"warmup_steps", json_integer(job->schedule.warmup_steps)},
        {"backend", json_string(placement->backend->name)},
        {"mode", json_string(placement_mode(placement))},
        {"transport", json_string(placement->transport->name)},
        {"devices", json_integer(placement->devices)},
        {"threads", json_integer(placement->threads)},
        {"streams", json_integer(job_streams(job))},
        {"shards_per_device", micro_batches},
        {"device_bytes", json_integer(memory_device_bytes(job, true))},
        {"host_bytes", json_integer(memory_host_bytes(job))},
        {"arena_bytes",
         json_integer(job->model.training[job->model.length_buckets.count - 1]->activation_bytes)},
        {"exchanged_bytes", json_integer(buckets_exchanged_bytes(&buckets))},
        {"disk_bytes", json_integer(disk.kept)},
        {"peak_disk_bytes", json_integer(disk.peak)},
        {"layers", plan_layers_json(&job->model)},
        {"notes", notes},
        {"warnings", json_texts(job->warnings.texts, job->warnings.count)},
    };
    json_t *plan = json_members(members, COUNT_OF(members));
    const Modality *modality = data_modality(&job->recipe.data);
    if (modality->summarize_json)
        modality->summarize_json(plan, data, job->recipe.model.vocab_size);
    return plan;
}

static void print_disk(const Job *job)
{
    DiskEstimate disk = disk_estimate(job, job->recipe.train.keep_checkpoints);
    printf(
        "disk     up to %s in the end, and %s on the way; the weights take %s, a checkpoint %s\n",
        bytes_text(disk.kept).text, bytes_text(disk.peak).text, bytes_text(disk.weights).text,
        bytes_text(disk.checkpoint).text);
}

/* Adds to `json`, or with NULL prints. */
static bool plan_sweep(json_t *json, const Arguments *arguments, Error *err)
{
    Search search = {.is_planning = true};
    SweepPlan sweep_plan = {0};
    bool planned =
        search_read(&search, arguments, err) && sweep_plan_make(&sweep_plan, &search, NULL, err);
    if (planned && json) {
        json_object_set_new(json, "sweep", sweep_plan_json(&sweep_plan));
    } else if (planned) {
        sweep_plan_print(stdout, &sweep_plan);
        fflush(stdout);
        output_warnings(&sweep_plan.warnings);
    }
    sweep_plan_free(&sweep_plan);
    search_free(&search);
    return planned;
}

static bool plan_run(json_t *json, Job *job, const Arguments *arguments, Error *err)
{
    if (!session_place(job, arguments->subject, arguments, NULL, err) || !job_open(job, err) ||
        !session_check_weights(job, err))
        return false;
    advise_on_training(job);
    if (!json) {
        plan_print_layers(stdout, &job->model);
        putchar('\n');
        plan_print(stdout, job);
        print_disk(job);
        fputs(job->has_sweep ? "\n" : "", stdout);
    }
    /* The recipe is good for `run`, whatever `sweep` would say of it. */
    Error refusal;
    if (job->has_sweep && !plan_sweep(json, arguments, &refusal))
        warnings_add(&job->warnings, "`lockstep sweep` would refuse this: %s", refusal.message);
    if (json) {
        json_object_update_new(json, describe(job));
        return true;
    }
    fflush(stdout);
    output_warnings(&job->warnings);
    return true;
}

static bool plan(Job *job, const Arguments *arguments, Error *err)
{
    bool is_sweep = search_is_listed(arguments);
    if (arguments->option[OPTION_GRAPH] && arguments->option[OPTION_JSON])
        return refuse(err, "--graph prints text; leave out --json");
    if (arguments->option[OPTION_GRAPH] && is_sweep)
        return refuse(err, "--graph prints one run's graph; give each key one value");
    json_auto_t *json = arguments->option[OPTION_JSON] ? json_object() : NULL;
    if (is_sweep ? !plan_sweep(json, arguments, err) : !plan_run(json, job, arguments, err))
        return false;
    if (json)
        output_json(json_incref(json));
    return true;
}

static int perform(const Arguments *arguments)
{
    /* A launcher's other ranks would only repeat the first. */
    if (launcher_find().rank > 0)
        return STATUS_DONE;
    Job job = {.planning = true, .show_stage = arguments->option[OPTION_GRAPH] ? show_stage : NULL};
    Error err;
    bool planned = plan(&job, arguments, &err);
    job_free(&job);
    return planned ? STATUS_DONE : command_fail(&err);
}

const Command plan_command = {
    .name = "plan",
    .usage = "RECIPE [KEY=VALUE...] [--json] [--graph]",
    .summary = "Checks a recipe and its data, and says what a run or a sweep would do.",
    .details = "It trains nothing, and also plans for devices that this machine lacks.\n"
               "With KEY=A,B,C it plans that sweep.\n\n"
               "  --json    print the plan as JSON\n"
               "  --graph   print the training graph after each stage of the compiler\n",
    .subject = "a recipe",
    .takes_overrides = true,
    .options = {[OPTION_JSON] = true, [OPTION_GRAPH] = true},
    .perform = perform,
};
