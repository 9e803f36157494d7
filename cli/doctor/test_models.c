#include "cli/doctor/test_models.h"

#include "cli/recipe/merge.h"
#include "cli/run/session.h"
#include "model/families/layers.h"

#include <unistd.h>
#include <xxhash.h>

/* Rates are high, so that an update shows against the weights. */
#define FEW_STEPS(steps) \
    "lr: {base: 0.02}\n" \
    "train: {duration: " #steps " steps, clip_norm: 1, checkpoint_every: never}\n"

#define IMAGES(size)                                                                    \
    "data: {format: synthetic, size: " #size ", classes: 3, samples: 12, valid: 25%,\n" \
    "  normalize: {mean: 0.5, std: 0.25}}\n"                                            \
    "batch: {global: 4}\n" FEW_STEPS(2)

/* With larger starting weights, attention is far from uniform and all its gradients count. */
#define TEXT(lengths, model)                                                   \
    "data: {format: synthetic_tokens, samples: 20, valid: 20%, " lengths "}\n" \
    "model: {vocab_size: 70, initializer_range: 0.15, " model "}\n"            \
    "batch: {global: 4}\n"                                                     \
    "optimizer: {type: adamw, weight_decay: 0.1}\n" FEW_STEPS(2)

/* The most telling come first, in case time runs out: the first two reach cuDNN, cuBLASLt, graph
 * capture and attention. */
const TestModel test_models[] = {
    /* Channels in multiples of 8, which take the kernels' vectorized accesses. */
    {"layers",
     "data: {format: synthetic, size: 12, classes: 7, samples: 56, valid: 15%, augment: [mixup],\n"
     "  normalize: {mean: 0.5, std: 0.25}}\n"
     "model: {layers: [\n"
     "  conv: {channels: 16, kernel: 3, padding: 1, bias: false}, batch_norm, relu, max_pool: 2,\n"
     "  residual: [conv: {channels: 16, kernel: 3, padding: 1, groups: 16}, group_norm: 4, silu],\n"
     "  relu, conv: {channels: 8, kernel: 3, padding: 1, groups: 2}, relu6,\n"
     "  max_pool: {kernel: 3, stride: 1}, gelu, avg_pool: 2, layer_norm, flatten, dropout: 0.25,\n"
     "  linear: 7]}\n"
     "loss: {label_smoothing: 0.1, class_weights: [1, 2, 1, 1, 3, 1, 1]}\n"
     "batch: {global: 16, micro: 8, norm_group: 4}\n"
     "optimizer: {type: adamw, weight_decay: 0.1}\n" FEW_STEPS(2),
     .is_large = false},
    {"roberta",
     TEXT("sequence_length: 24, shortest_sequence: 5",
          "type: roberta, num_hidden_layers: 1, hidden_size: 64, num_attention_heads: 2,\n"
          "  intermediate_size: 64, max_position_embeddings: 32, attention_probs_dropout_prob: 0"),
     .is_large = false},
    {"gpt2",
     TEXT("sequence_length: 16",
          "type: gpt2, n_layer: 1, n_embd: 64, n_head: 1, n_inner: 64, n_positions: 16,\n"
          "  attn_pdrop: 0"),
     .is_large = false},
    /* Apart from the others, since attention's own dropout leaves less to compare. */
    {"gpt2_dropout",
     TEXT("sequence_length: 24, shortest_sequence: 12",
          "type: gpt2, n_layer: 1, n_embd: 64, n_head: 4, n_inner: 64, n_positions: 24,\n"
          "  recompute: true"),
     .is_large = false},
    /* Odd channels, which take scalar accesses; and more of them than a block has threads. */
    {"layers_odd",
     "data: {format: synthetic, size: [7, 5], classes: 3, samples: 16, valid: 20%}\n"
     "model: {layers: [\n"
     "  conv: {channels: 259, kernel: 1}, group_norm: 1, conv: {channels: 3, kernel: 1},\n"
     "  conv: {channels: 9, kernel: [3, 2], padding: 1}, group_norm: 3, relu, max_pool: 2, silu,\n"
     "  residual: [conv: {channels: 9, kernel: 1}, batch_norm], relu, layer_norm, avg_pool: 2,\n"
     "  flatten, dropout: 0.25, linear: 259, layer_norm, gelu, linear: 1]}\n"
     "loss: mse\n"
     "batch: {global: 5}\n"
     "optimizer: {type: lamb, weight_decay: 0.1}\n" FEW_STEPS(2),
     .is_large = false},
    {"layers_other", IMAGES(4) "optimizer: adamw\n", .takes_examples = true},
    /* Frozen conv weights spare most of the work, and their inputs still need gradients. */
    {"resnet",
     IMAGES(32) "model: {type: resnet, freeze: ['layer[234].*.conv*']}\n"
                "optimizer: {type: sgd, momentum: 0.9, nesterov: true, weight_decay: 0.1}\n",
     .is_large = true},
    {"mobilenet_v2",
     IMAGES(32) "model: {type: mobilenet_v2, width: 0.1}\n"
                "optimizer: {type: lars, momentum: 0.9, weight_decay: 0.1}\n",
     .is_large = true},
    {"mnasnet", IMAGES(32) "model: {type: mnasnet, width: 0.1}\noptimizer: sgd\n",
     .is_large = true},
};

static void hash_into(TestModelRun *run, const void *data, size_t bytes)
{
    run->fingerprint = XXH3_64bits_withSeed(data, bytes, run->fingerprint);
}

static bool began(void *context, const Device *device, const Communicator *comm, Error *err)
{
    (void)comm, (void)err;
    TestModelRun *run = context;
    memcpy(run->fallback_reason, device->fallback_reason, sizeof run->fallback_reason);
    return true;
}

static bool stepped(void *context, const StepState *state, double seconds, const Times *times,
                    Error *err)
{
    (void)seconds, (void)times;
    hash_into(context, state->metrics, sizeof state->metrics);
    return !state->diverged_step || fail(err, "the loss or a gradient is not finite");
}

static void timed(void *context, const Times *times)
{
    (void)context, (void)times;
}

static bool validated(void *context, const Evaluation *evaluation, const Snapshot *snapshot,
                      Error *err)
{
    (void)snapshot;
    hash_into(context, &evaluation->totals.loss, sizeof evaluation->totals.loss);
    return !evaluation->not_finite || fail(err, "the validation loss is not finite");
}

static void abandon(const Error *failure)
{
    dprintf(STDERR_FILENO, "%s\n", failure->message);
    _exit(STATUS_FAILED);
}

/* Each follows 8 channels and then 3, for the kernels' vectorized and scalar accesses. */
static const char *model_of_examples(Arena *arena)
{
#define ADDRESS(name) &name##_layer,
    const LayerKind *const kinds[] = {LAYERS(ADDRESS)};
    const int channels[] = {8, 3};
    const char *layers = "";
    for (int i = 0; i < COUNT_OF(kinds); i++)
        for (int j = 0; kinds[i]->example && j < COUNT_OF(channels); j++)
            layers = arena_format(arena, "%sconv: {channels: %d, kernel: 1}, %s, ", layers,
                                  channels[j], kinds[i]->example);
    return arena_format(arena, "model: {layers: [%sflatten, linear: 3]}\n", layers);
}

static bool open_job(Job *job, const TestModelRun *run, Error *err)
{
    Arena *arena = &job->arena;
    const char *text = run->test_model->recipe;
    if (run->test_model->takes_examples)
        text = arena_format(arena, "%s%s", text, model_of_examples(arena));
    const char *overrides[] = {
        arena_format(arena, "train.precision=%s", precision_names[run->precision]),
        arena_format(arena, "parallel={backend: %s, devices: 1}", run->backend->name),
        "data.workers=0",
    };
    SourcePosition place = {.file = run->test_model->name, .folder = "/"};
    Item *document;
    if (!document_parse(&document, arena, text, strlen(text), place, err))
        return false;
    for (int i = 0; i < COUNT_OF(overrides); i++)
        if (!merge_override(&document, arena, overrides[i], place, err))
            return false;
    if (!job_place(job, document, err) || !job_open(job, err))
        return false;
    if (run->backend_check)
        job->placement.backend = backend_check_backend(run->backend_check, run->backend);
    return true;
}

bool test_model_run(TestModelRun *run, Error *err)
{
    Job job = {.abandon = abandon};
    Snapshot snapshot = {0};
    Run training = {&job, .training = true, .snapshot = &snapshot,
                    .observer = {run, .began = began, .stepped = stepped, .timed = timed,
                                 .validated = validated}};
    bool done = open_job(&job, run, err) && snapshot_new(&snapshot, &job.model, 0, err) &&
                session_start_weights(&snapshot, &job, err) &&
                launch_perform(&(Launch){0}, &training, err);
    if (done) {
        hash_into(run, snapshot.weights, job.model.chunks * CHUNK * sizeof *snapshot.weights);
        hash_into(run, snapshot.running, job.model.stat_count * sizeof *snapshot.running);
    }
    snapshot_free(&snapshot);
    job_free(&job);
    return done;
}
