#include "cli/doctor/test_models.h"

#include "base/half.h"
#include "cli/recipe/merge.h"
#include "cli/run/session.h"
#include "model/families/transformer.h"
#include "model/layers/layers.h"
#include "train/tasks/generation.h"

#include <unistd.h>
#include <xxhash.h>

/* Rates are high, so that an update shows against the weights. */
static const char few_steps[] =
    "lr: {base: 0.02}\n"
    "train: {duration: 2 steps, clip_norm: 1, checkpoint_every: never}\n";

/* What the families' own examples leave out. */
static const TestModel extras[EXTRA_TEST_MODELS] = {
    /* Apart from the others, since attention's own dropout leaves less to compare. */
    {"gpt2_dropout",
     .recipe = TRANSFORMER_EXAMPLE(
         "sequence_length: 24, shortest_sequence: 12",
         "type: gpt2, n_layer: 1, n_embd: 64, n_head: 4, n_inner: 64, n_positions: 24,\n"
         "  recompute: true")},
    /* Odd channels, which take scalar accesses; and more of them than a block has threads. */
    {"layers_odd",
     .recipe =
         "data: {format: synthetic, size: [7, 5], classes: 3, samples: 16, valid: 20%}\n"
         "model: {layers: [\n"
         "  conv: {channels: 259, kernel: 1}, group_norm: 1, conv: {channels: 3, kernel: 1},\n"
         "  conv: {channels: 9, kernel: [3, 2], padding: 1}, group_norm: 3, relu, max_pool: 2, "
         "silu,\n"
         "  residual: [conv: {channels: 9, kernel: 1}, batch_norm], relu, layer_norm, avg_pool: "
         "2,\n"
         "  flatten, dropout: 0.25, linear: 259, layer_norm, gelu, linear: 1]}\n"
         "loss: mse\n"
         "batch: {global: 5}\n"
         "optimizer: {type: lamb, weight_decay: 0.1, groups: [{weights: '0.*', lr_factor: 0.5}]}\n",
     .keeps_average = true},
    {"layers_other",
     "data: {format: synthetic, size: 4, classes: 3, samples: 12, valid: 25%,\n"
     "  normalize: {mean: 0.5, std: 0.25}}\n"
     "loss: {type: binary_cross_entropy, class_weights: balanced}\n"
     "batch: {global: 4}\n"
     "optimizer: adamw\n",
     .takes_examples = true},
};

/* The most telling come first, in case time runs out: the small examples, whose first two reach
 * cuDNN, cuBLASLt, graph capture and attention; then the extras; then the large examples. */
TestModel test_model_at(int index)
{
    for (int is_large = 0; is_large <= 1; is_large++) {
        for (int type = 0; type < FAMILY_COUNT; type++)
            if (families[type]->example_is_large == is_large && index-- == 0)
                return (TestModel){model_types[type], families[type]->example,
                                   .is_large = is_large};
        if (index < EXTRA_TEST_MODELS)
            break;
        index -= EXTRA_TEST_MODELS;
    }
    return extras[index];
}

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
    const char *text = arena_format(arena, "%s%s", run->test_model->recipe, few_steps);
    if (run->test_model->takes_examples)
        text = arena_format(arena, "%s%s", text, model_of_examples(arena));
    const char *overrides[] = {
        arena_format(arena, "train.precision=%s", precision_names[run->precision]),
        arena_format(arena, "parallel={backend: %s, devices: 1, streams: 1}", run->backend->name),
        "data.workers=0",
        run->test_model->keeps_average ? "train.ema=0.9" : "train.ema=0",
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

/* A step that overflows fp16 takes time and checks little, so the loss scale starts low. */
static bool start_snapshot(Snapshot *snapshot, Job *job, Error *err)
{
    enum { LOW_LOSS_SCALE_EXPONENT = 6 };
    if (!snapshot_new(snapshot, &job->model, 0, err))
        return false;
    if (job->model.scales_loss)
        step_set_loss_scale(&snapshot->state, LOW_LOSS_SCALE_EXPONENT);
    return session_start_weights(snapshot, job, err);
}

/* Generation is always in fp32, but it holds weights as bf16 where they are such numbers. */
static bool generate(TestModelRun *run, Job *job, Snapshot *snapshot, Error *err)
{
    static const int32_t ids[] = {5, 0, 69, 31, 5};
    enum { PROMPT = 3 };
    for (int64_t i = 0; run->precision == PRECISION_BF16 && i < job->model.chunks * CHUNK; i++)
        snapshot->weights[i] = bf16_to_float(float_to_bf16(snapshot->weights[i]));
    if (run->backend_check)
        job->placement.backend = backend_check_backend(run->backend_check, run->backend);
    float *logits = ARENA_NEW(&job->arena, float, job->model.meta.outputs);
    Inference *inference;
    bool done =
        inference_open(&inference, job, snapshot, (InferenceLimits){PROMPT, COUNT_OF(ids)}, err) &&
        inference_prefill(logits, inference, (Tokens){ids, PROMPT}, PROMPT - 1, err);
    for (int i = PROMPT; done && i < COUNT_OF(ids); i++)
        done = inference_decode(logits, inference, ids[i], err);
    inference_close(inference);
    hash_into(run, logits, job->model.meta.outputs * sizeof *logits);
    return done;
}

bool test_model_run(TestModelRun *run, Error *err)
{
    Job job = {.abandon = abandon};
    Snapshot snapshot = {0};
    Run training = {&job, .training = true, .snapshot = &snapshot,
                    .observer = {run, .began = began, .stepped = stepped, .timed = timed,
                                 .validated = validated}};
    bool done = open_job(&job, run, err) && start_snapshot(&snapshot, &job, err) &&
                launch_perform(&(Launch){0}, &training, err);
    if (done) {
        hash_into(run, snapshot.weights, job.model.chunks * CHUNK * sizeof *snapshot.weights);
        hash_into(run, snapshot.running, job.model.stat_count * sizeof *snapshot.running);
    }
    if (done && job.task->prompting && job.task->prompting->decodes)
        done = generate(run, &job, &snapshot, err);
    snapshot_free(&snapshot);
    job_free(&job);
    return done;
}
