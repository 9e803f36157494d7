#include "train/job/batching.h"

#include <inttypes.h>
#include <math.h>

enum {
    DEFAULT_GLOBAL = 32,
    DEFAULT_MICRO = 32,
    LARGEST_DEFAULT_MICRO = 256,
    /* A micro-batch's forward pass should do this many for each weight. With fewer, its time goes
       to writing and summing the gradient. */
    ENOUGH_MULTIPLY_ADDS = 192,
    FEW_ACTIVATIONS = 1 << 22,
    /* Under LoRA the gradient costs little, and activations are most of what can be saved. */
    LORA_MICRO_TOKENS = 2048,
};

/* Parameters. Such a base leaves a 24 GB card no room for LORA_MICRO_TOKENS. */
static const int64_t LARGE_MODEL = 4000000000;

#define BATCH_BOUNDS .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX}

static const Field fields[] = {
    {FIELD(BatchSettings, global),
     .known_as = "size batch_size gradient_accumulation_steps accumulate_grad_batches",
     BATCH_BOUNDS,
     .help =
         "Samples for each update, on any number of devices. Without this or `per_device`, 32."},
    {FIELD(BatchSettings, per_device), BATCH_BOUNDS,
     .help = "Means `micro: N` and `global: N x devices`. It needs a count in parallel.devices, "
             "and that count then changes the result."},
    {FIELD(BatchSettings, micro), BATCH_BOUNDS,
     .help = "Samples in a micro-batch, which a device computes at once. It divides `global`; by "
             "default it is the largest divisor up to 32, or up to 256 for a model such as a "
             "perceptron, which has no BatchNorm and uses each weight only a few times a sample. "
             "With model.lora on text, it is the largest that holds at most 2,048 tokens, or "
             "1,024 past 4 billion parameters."},
    {FIELD(BatchSettings, norm_group), BATCH_BOUNDS,
     .help =
         "Samples that BatchNorm normalises together. It divides `micro`, which is the default."},
};

const Section batch_section = {"batch", "How many samples make a step, and how a step is cut up.",
                               SECTION(BatchSettings, fields)};

int64_t largest_divisor(int64_t number, int64_t at_most)
{
    int64_t largest = 1;
    for (int64_t small = 1; small * small <= number && small <= at_most; small++)
        if (number % small == 0)
            largest = larger(largest, number / small <= at_most ? number / small : small);
    return largest;
}

int64_t batch_micro_batches(const BatchSettings *batch)
{
    return batch->global / batch->micro;
}

int64_t batch_balanced_micro(const BatchSettings *batch, int64_t devices)
{
    return batch->global % devices ? 0 : largest_divisor(batch->global / devices, batch->micro);
}

int64_t batch_usual_micro(const BatchSettings *batch)
{
    return largest_divisor(batch->global, DEFAULT_MICRO);
}

int64_t batch_default_micro(const BatchSettings *batch, const Model *model)
{
    if (model->has_lora && model->format.text.length) {
        int64_t tokens = LORA_MICRO_TOKENS / (model->parameters > LARGE_MODEL ? 2 : 1);
        return largest_divisor(batch->global,
                               smaller(DEFAULT_MICRO, tokens / model->format.text.length));
    }
    /* BatchNorm and mixup combine a micro-batch's samples, so its size changes what they learn. */
    if (model->has_batch_statistics || model->format.mixes)
        return batch_usual_micro(batch);
    double multiply_adds = 0;
    double activations = (double)shape_elements(model->format.shape);
    for (int i = 0; i < model->layer_count; i++) {
        multiply_adds += model->layers[i].flops / 2;
        activations += (double)shape_elements(model->layers[i].output);
    }
    double weights = (double)(model->parameters - model->frozen_parameters);
    double harmless_activations = fmax(weights, FEW_ACTIVATIONS);
    int most = DEFAULT_MICRO;
    while (most < LARGEST_DEFAULT_MICRO && most * multiply_adds < ENOUGH_MULTIPLY_ADDS * weights &&
           2 * most * activations <= harmless_activations)
        most *= 2;
    int64_t unit = settings_given(&batch->origin, "norm_group") ? batch->norm_group : 1;
    return unit * largest_divisor(batch->global / unit, most / unit);
}

void batch_set_micro(BatchSettings *batch, int64_t micro)
{
    batch->micro = micro;
    if (!settings_given(&batch->origin, "norm_group"))
        batch->norm_group = micro;
}

static bool expand_per_device(BatchSettings *batch, int64_t devices, Warnings *warnings, Error *err)
{
    const Origin *origin = &batch->origin;
    if (batch->global)
        return settings_refuse(err, origin, "per_device", "give this or batch.global, not both");
    if (batch->micro && batch->micro != batch->per_device)
        return settings_refuse(err, origin, "micro",
                               "batch.per_device is the micro-batch; give batch.global instead to "
                               "have several micro-batches on a device");
    if (devices == SETTING_AUTO)
        return settings_refuse(err, origin, "per_device",
                               "the result would depend on the machine; set parallel.devices to a "
                               "count, or give batch.global instead");
    batch->micro = batch->per_device;
    batch->global = batch->per_device * devices;
    batch->per_device = 0;
    warnings_add(warnings,
                 "with batch.per_device the device count changes the result; batch.global=%" PRId64
                 " batch.micro=%" PRId64 " gives this run on any count",
                 batch->global, batch->micro);
    return true;
}

static bool choose_micro(BatchSettings *batch, Error *err)
{
    batch->micro = batch_usual_micro(batch);
    if (batch->micro < smaller(TINY_MICRO, batch->global))
        return settings_refuse(err, &batch->origin, "global",
                               "the largest divisor of %" PRId64 " up to %d is %" PRId64
                               ", which makes tiny micro-batches; set batch.micro yourself, or try "
                               "a global batch of %" PRId64,
                               batch->global, DEFAULT_MICRO, batch->micro,
                               round_up(batch->global, TINY_MICRO));
    return true;
}

static bool check_divides(const BatchSettings *batch, const char *key, int64_t part,
                          const char *whole_name, int64_t whole, Error *err)
{
    return whole % part == 0 ||
           settings_refuse(err, &batch->origin, key,
                           "%" PRId64 " does not divide the %s of %" PRId64 "; try %" PRId64, part,
                           whole_name, whole, largest_divisor(whole, part));
}

bool batch_resolve(BatchSettings *batch, int64_t devices, Warnings *warnings, Error *err)
{
    if (batch->per_device && !expand_per_device(batch, devices, warnings, err))
        return false;
    if (!batch->global)
        batch->global = DEFAULT_GLOBAL;
    if (!batch->micro && !choose_micro(batch, err))
        return false;
    if (!batch->norm_group)
        batch->norm_group = batch->micro;
    if (!check_divides(batch, "micro", batch->micro, "global batch", batch->global, err) ||
        !check_divides(batch, "norm_group", batch->norm_group, "micro-batch", batch->micro, err))
        return false;
    if (batch_micro_batches(batch) > MAX_MICRO_BATCHES)
        return settings_refuse(err, &batch->origin, "micro",
                               "%" PRId64
                               " micro-batches in a step are past the limit of %d; raise it",
                               batch_micro_batches(batch), MAX_MICRO_BATCHES);
    return true;
}
