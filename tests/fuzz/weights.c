/* Weight files and checkpoints. After the way to run, the parts are a header and the tensors. */
#include "model/io/weights.h"
#include "cli/run/checkpoints.h"
#include "cli/run/restore.h"
#include "cli/run/session.h"
#include "cli/show/timing.h"
#include "model/io/checkpoint.h"
#include "model/io/config.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <stdlib.h>
#include <xxhash.h>

/* With no header, the tensors' part is the whole file. */
static Bytes assembled(Arena *arena, Bytes header, Bytes tensors)
{
    uint64_t length = header.size;
    Bytes start = bytes_joined(arena, (Bytes){&length, length ? sizeof length : 0}, header);
    return bytes_joined(arena, start, tensors);
}

static void sow_file(Arena *arena, int way, const char *path, Bytes config)
{
    Bytes file = file_contents(arena, path);
    const char *header = (const char *)file.data + sizeof(uint64_t);
    uint64_t length = *(const uint64_t *)file.data;
    SOW(bytes_of(arena_format(arena, "%d", way)), {header, length},
        {header + length, file.size - sizeof length - length}, config);
}

static bool place(Job *job, const char *recipe, const char *override, Error *err)
{
    Arguments arguments = {.overrides = &override, .override_count = 1};
    return session_place(job, recipe, &arguments, NULL, err);
}

#define COMMON "batch: {global: 2, micro: 2}, lr: {base: 0.1}, train: {duration: 1 step}}"
#define IMAGES(channels)                                                                    \
    "{data: {format: synthetic, samples: 2, size: 2, classes: 2, channels: " channels "}, " \
    "model: {layers: [conv: {channels: 2, kernel: 1}, batch_norm, flatten, linear: 2]}, " COMMON
#define TEXT(model) \
    "{data: {format: synthetic_tokens, samples: 2}, model: {vocab_size: 8, " model "}, " COMMON

/* The recipe that saves each seed, and the one that takes it as its weights. */
static const struct {
    const char *saver, *taker;
    bool predicting;
} ways[] = {
    {IMAGES("3"), IMAGES("1"), false},
    {IMAGES("1"), IMAGES("1"), true},
    {TEXT("type: gpt2, n_layer: 1, n_embd: 2, n_head: 1, n_positions: 4"), TEXT(""), false},
    {TEXT("type: roberta, num_hidden_layers: 1, hidden_size: 2, num_attention_heads: 1, "
          "intermediate_size: 2, max_position_embeddings: 6"),
     TEXT(""), false},
};

static bool open_trained(Job *job, const char *path, Error *err)
{
    WeightsMeta meta;
    int64_t updates;
    return weights_meta_read(&meta, &job->arena, path, err) &&
           (meta.outputs || refuse(err, "it has no WeightsMeta")) &&
           job_open_trained(job, &meta, (Texts){0}, err) &&
           weights_read_updates(&updates, &job->model, path, err);
}

static bool run_safetensors(const Bytes parts[], Arena *arena, Error *err)
{
    int way = way_of(parts[0], COUNT_OF(ways));
    scratch_put("recipe.yaml", bytes_of(ways[way].taker));
    scratch_put("model.safetensors", assembled(arena, parts[1], parts[2]));
    scratch_put(FILE_CONFIG, parts[3]);
    Job job = {.predicting = ways[way].predicting};
    Snapshot snapshot = {0};
    bool loaded =
        place(&job, scratch_path(arena, "recipe.yaml"), "model.weights=~/", err) &&
        (job.predicting ? open_trained(&job, scratch_path(arena, "model.safetensors"), err)
                        : job_open(&job, err)) &&
        snapshot_new(&snapshot, &job.model, 0, err) && session_start_weights(&snapshot, &job, err);
    snapshot_free(&snapshot);
    job_free(&job);
    return loaded;
}

#define TIMM_CONFIG                                                                             \
    "{\"label_names\":[\"dog\",\"cat\"],\"model_args\":{\"global_pool\":\"avg\"},\"pretrained_" \
    "cfg\":"                                                                                    \
    "{\"input_size\":[3,2,2],\"crop_pct\":1,\"crop_mode\":\"center\",\"mean\":[0.5],\"std\":[2]}}"

static void sow_weights(Arena *arena, int way)
{
    static const char *const names[] = {"cat", "dog"};
    const char *path = scratch_path(arena, "saved");
    scratch_put("recipe.yaml", bytes_of(ways[way].saver));
    Job job = {0};
    Snapshot snapshot;
    Error err;
    require(place(&job, scratch_path(arena, "recipe.yaml"), "seed=1", &err) &&
                job_open(&job, &err) && snapshot_new(&snapshot, &job.model, 0, &err),
            &err);
    job.model.meta.class_names = job.model.meta.class_count ? names : NULL;
    require(weights_save(&(uint64_t){0}, path, &job.model, &snapshot, false, &err), &err);
    if (model_family(&job.recipe.model)->transformers) {
        json_t *config = config_describe(&job.recipe.model, NULL);
        char *text = json_dumps(config, JSON_COMPACT);
        sow_file(arena, way, path, bytes_of(text));
        free(text);
        json_decref(config);
    } else {
        sow_file(arena, way, path, LITERAL(TIMM_CONFIG));
    }
    snapshot_free(&snapshot);
    job_free(&job);
}

static void prepare_safetensors(Arena *arena)
{
    for (int way = 0; way < COUNT_OF(ways); way++)
        sow_weights(arena, way);
}

#define OLD_RUN SOURCE_FOLDER "/tests/formats/1/run"

/* The old run as it was, and made longer. */
static Job jobs[2];

static bool run_checkpoint(const Bytes parts[], Arena *arena, Error *err)
{
    Bytes file = assembled(arena, parts[1], parts[2]);
    uint64_t checksum;
    if (file.size >= sizeof checksum) {
        checksum = XXH3_64bits(file.data, file.size - sizeof checksum);
        memcpy((char *)file.data + file.size - sizeof checksum, &checksum, sizeof checksum);
    }
    scratch_put(FILE_CHECKPOINTS "/step-00000004.safetensors", file);
    int extending = way_of(parts[0], COUNT_OF(jobs));
    Job job = jobs[extending];
    job.arena = (Arena){0};
    job.warnings = (Warnings){.arena = arena};
    Snapshot snapshot;
    History history = {0};
    require(snapshot_new(&snapshot, &job.model, MAX_OPTIMIZER_STATES, err), err);
    bool restored = restore_run(&snapshot, &history, &job, scratch_folder(), extending, err);
    if (restored) {
        schedule_rate(&job.schedule, snapshot.state.steps);
        json_decref(times_json(&history.times));
        json_decref(noise_notes(&history.noise));
    }
    json_decref(history.start_weights);
    json_decref(history.environment);
    snapshot_free(&snapshot);
    arena_free(&job.arena);
    return restored;
}

static void prepare_checkpoint(Arena *arena)
{
    Error err;
    require(folder_make(scratch_path(arena, FILE_CHECKPOINTS), &err) &&
                place(&jobs[0], OLD_RUN "/" FILE_RECIPE, "seed=1", &err) &&
                place(&jobs[1], OLD_RUN "/" FILE_RECIPE, "train.duration=40 steps", &err) &&
                job_open(&jobs[0], &err) && job_open(&jobs[1], &err),
            &err);
    const char *old = checkpoints_path(arena, OLD_RUN, 4);
    sow_file(arena, 1, old, (Bytes){0});

    /* The same, with the notes that it is too old to have. */
    Checkpoint checkpoint;
    Snapshot snapshot;
    const char *path = scratch_path(arena, "saved");
    require(checkpoint_open(&checkpoint, old, &err) &&
                snapshot_new(&snapshot, &jobs[0].model, MAX_OPTIMIZER_STATES, &err) &&
                checkpoint_read(&snapshot, &checkpoint, &jobs[0].optimizer, &err),
            &err);
    snapshot.state.tokens = 1;
    json_object_set_new(checkpoint.notes, "time", times_json(&(Times){{1, 2, 3}}));
    json_object_set_new(checkpoint.notes, "noise", noise_notes(&(Noise){1, 2, 0.5}));
    require(checkpoint_save(path, &jobs[0].optimizer, &snapshot, checkpoint.notes, &err), &err);
    sow_file(arena, 0, path, (Bytes){0});
    snapshot_free(&snapshot);
    checkpoint_close(&checkpoint);
}

const Target safetensors_target = {"safetensors", prepare_safetensors, run_safetensors};
const Target checkpoint_target = {"checkpoint", prepare_checkpoint, run_checkpoint};
