/* A recipe, one that it may extend, and overrides, one a line: as `plan` and `sweep` take them. */
#include "cli/run/session.h"
#include "cli/show/plan_text.h"
#include "cli/sweep/search.h"
#include "data/sources/source.h"
#include "tests/fuzz/fuzz.h"
#include "train/job/advice.h"

#include <assert.h>
#include <glob.h>
#include <stdlib.h>

static FILE *nowhere;

/* What a run folder keeps must read back as the same recipe. */
static void check_copy(const Job *job, Arena *arena)
{
    const char *text = job_recipe_text(arena, job);
    SourcePosition start = {.file = "the resolved recipe", .folder = scratch_folder()};
    Item *document;
    Job copy = {0};
    Error err;
    require(document_parse(&document, arena, text, strlen(text), start, &err) &&
                recipe_read(&copy.recipe, document, arena, &err),
            &err);
    assert(strcmp(job_recipe_text(arena, &copy), text) == 0);
}

/* Data in files is left to the other targets. */
static bool plan(Job *job, Arena *arena, Error *err)
{
    enum { MOST_SAMPLES = 256 };
    DataSettings *data = &job->recipe.data;
    if (!data->train.path_count && !data->train.images.text) {
        data->samples = smaller(data->samples, MOST_SAMPLES);
        if (!job_open(job, err))
            return false;
        advise_on_training(job);
        plan_print(nowhere, job);
        for (int64_t part = 0; part <= 2; part++)
            schedule_rate(&job->schedule, (job->timeline.steps - 1) / 2 * part);
    }
    check_copy(job, arena);
    return true;
}

static bool place_trial(const Search *search, int trial, Error *err)
{
    Job job = {.planning = true};
    Item *document;
    bool placed = search_document(&document, &job.arena, search, trial, err) &&
                  job_place(&job, document, err);
    job_free(&job);
    return placed;
}

static bool sweep(const Arguments *arguments, Error *err)
{
    Search search = {0};
    bool placed = search_read(&search, arguments, err) && place_trial(&search, 0, err) &&
                  place_trial(&search, search.trial_count - 1, err);
    search_free(&search);
    return placed;
}

static bool run(const Bytes parts[], Arena *arena, Error *err)
{
    scratch_put("recipe.yaml", parts[1]);
    scratch_put("base.yaml", parts[2]);
    Arguments arguments = {.subject = scratch_path(arena, "recipe.yaml")};
    char *words = (char *)bytes_joined(arena, parts[3], (Bytes){"", 1}).data;
    for (char *word; (word = strsep(&words, "\n")) && *word;)
        ARENA_APPEND(arena, arguments.overrides, arguments.override_count, word);
    if (way_of(parts[0], 2))
        return sweep(&arguments, err);
    Job job = {.planning = true};
    bool planned =
        session_place(&job, arguments.subject, &arguments, NULL, err) && plan(&job, arena, err);
    job_free(&job);
    return planned;
}

static const char base[] = "data: {format: synthetic, samples: 32, size: [8, 8], valid: 25%}\n"
                           "model: {layers: [flatten, linear: 10]}\n"
                           "batch: {global: 8, micro: 4}\n"
                           "lr: {base: 0.1}\n"
                           "train: {duration: 2 epochs}\n";

/* Each extends the base. With the shipped recipes, they use most keys. */
static const struct {
    const char *way, *recipe, *overrides;
} seeds[] = {
    {"0",
     "model:\n"
     "  freeze: ['!(0.*)']\n"
     "  layers:\n"
     "  - conv: &c {channels: 4, kernel: [3, 3], padding: 1, stride: 1, groups: 1}\n"
     "  - repeat: {times: 2, layers: [residual: {layers: [conv: {<<: *c, groups: 4}, gelu]}]}\n"
     "  - residual: {layers: [group_norm: {groups: 2}], shortcut: [batch_norm: {eps: 1e-3}]}\n"
     "  - avg_pool: {kernel: 2, stride: 2, padding: 0}\n"
     "  - global_avg_pool\n"
     "  - flatten\n"
     "  - layer_norm\n"
     "  - dropout: 0.1\n"
     "  - linear: {features: 10, bias: false}\n",
     "model.layers[0].conv.channels=4\nbatch.norm_group=2\ntrain.precision=bf16"},
    {"0",
     "data:\n"
     "  augment: [random_crop: {padding: 2}, random_erasing: {scale: [0.1, 0.2]}, mixup]\n"
     "  normalize: {mean: [0.1, 0.2, 0.3], std: 2}\n"
     "loss: {label_smoothing: 0.1, class_weights: balanced}\n"
     "lr: {schedule: step, milestones: [1 epoch, 75%], factor: 0.5, warmup: 8 samples}\n"
     "parallel: {backend: cuda, devices: [0, 1], mode: processes, timeout: 5}\n",
     "optimizer=lamb\noptimizer.betas=[0.9, 0.99]\nseed=3\ntrain.clip_norm=1"},
    {"0",
     "model:\n"
     "  blocks: {gate: {inputs: [a, b], arguments: {f: tanh}, layers: [$f, slice: {name: s,\n"
     "    stop: 1}, multiply: [s, b]]}}\n"
     "  layers: [patches: {name: p, size: 4, features: 4}, attention: {name: q, heads: 2},\n"
     "    block: {type: gate, from: [p, q], with: {f: sigmoid}}, token_pool, linear: 10]\n",
     "model.blocks.gate.arguments.f=relu"},
    {"0", "model:\n  blocks:\n    unused:\n    - relu:\n        name: a:b\n", ""},
    {"0", "loss: mse\nmodel: {layers: [flatten, linear: 1]}\nbatch: {per_device: 4}\n",
     "parallel.devices=2"},
    {"0", "model: {type: resnet, layers: null, depth: 18, stem: small, classes: 12}\n", ""},
    {"0", "model: {type: mobilenet_v2, layers: null, width: 0.25, dropout: 0.1}\n", ""},
    {"0", "model: {type: mnasnet, layers: null, width: 0.5}\n", ""},
    {"0", "model: {type: efficientnet, layers: null, depth: 0.5, norm: group}\n", ""},
    {"0", "model: {type: convnext, layers: null, depths: [1, 1, 2, 1], drop_path: 0.1}\n",
     "data.size=32"},
    {"0",
     "model: {type: vit, layers: null, num_hidden_layers: 1, hidden_size: 8, patch_size: 2,\n"
     "        num_attention_heads: 2, intermediate_size: 4, names: transformers}\n",
     "model.type=dinov2"},
    {"0",
     "data: {format: synthetic_tokens, samples: 16, sequence_length: 8}\n"
     "model: {type: gpt2, layers: null, vocab_size: 16, n_layer: 1, n_embd: 8, n_head: 2,\n"
     "        n_positions: 8, n_inner: 4, recompute: true}\n",
     "train.duration=1000 tokens"},
    {"0",
     "data:\n"
     "  format: text\n"
     "  train: [~/a, ~me/b, \"${HOME}/${NONE:-c}\", '$${d}${%FF}']\n"
     "  field: text\n"
     "model: {type: roberta, layers: null}\n",
     "data.tokenizer=train"},
    {"1",
     "sweep:\n"
     "  random:\n"
     "    lr.base: {log: [1e-4, 1]}\n"
     "    lr.warmup: {uniform: [1%, 20%]}\n"
     "    data.samples: {log: [16, 256], multiple_of: 8}\n"
     "    optimizer: [sgd, {type: lars}]\n"
     "  draws: 4\n"
     "  halving: {factor: 2, rungs: auto}\n"
     "  grid: {seed: [1, 2]}\n",
     "batch.micro=2,4\nmodel.freeze=['0.*'],null\nsweep.seed=1"},
};

/* Sets the environment variables that it names, and puts it where another can extend it. */
static void install(Arena *arena, const char *path)
{
    Bytes recipe = file_contents(arena, path);
    scratch_put(strrchr(path, '/') + 1, recipe);
    for (const char *at = bytes_joined(arena, recipe, (Bytes){"", 1}).data;
         (at = strstr(at, "${"));) {
        at += strlen("${");
        setenv(arena_format(arena, "%.*s", (int)strcspn(at, ":}"), at), "set", true);
    }
}

static void prepare(Arena *arena)
{
    nowhere = fopen("/dev/null", "w");
    for (int i = 0; i < COUNT_OF(seeds); i++)
        SOW(bytes_of(seeds[i].way),
            bytes_joined(arena, LITERAL("extends: base.yaml\n"), bytes_of(seeds[i].recipe)),
            LITERAL(base), bytes_of(seeds[i].overrides));
    glob_t shipped;
    glob(SOURCE_FOLDER "/recipes/*.yaml", 0, NULL, &shipped);
    glob(SOURCE_FOLDER "/recipes/check/*.yaml", GLOB_APPEND, NULL, &shipped);
    assert(shipped.gl_pathc);
    for (char **path = shipped.gl_pathv; *path; path++)
        install(arena, *path);
    for (char **path = shipped.gl_pathv; *path; path++) {
        Bytes recipe = file_contents(arena, *path);
        /* There are no weights here to bring a model's type. */
        const char *text = bytes_joined(arena, recipe, (Bytes){"", 1}).data;
        bool is_typed = !strstr(text, "model:\n  weights:");
        SOW(LITERAL("0"), recipe, {0},
            bytes_of(is_typed                ? "model.weights=null"
                     : strstr(text, "lora:") ? "model={type: llama, weights: null}"
                     : strstr(text, "text:") ? "model={type: bert, weights: null}"
                                             : "model={type: resnet, weights: null}"));
    }
    globfree(&shipped);
}

const Target recipe_target = {"recipe", prepare, run};
