/* usage: check_cudnn [all | old | wrong-type] RECIPE...
 *
 * The real cuDNN judges every convolution and attention of the recipes. Of the engines that compile
 * their kernels, only a few are made to, unless `all` is given. `old` is for a V100
 * alone, which cuDNN serves up to 9.10. */
#include "tests/cudnn/gather.h"
#include "tests/cudnn/rig.h"

#include <stdio.h>
#include <string.h>

enum { AMPERE = 80 };

/* Each list ends with 0. */
static const int architectures[] = {75, 80, 90, 100, 0}, old_architectures[] = {70, 0};

typedef struct Tally {
    int sound, compiled, plain, failed;
} Tally;

static void count(Tally *tally, bool is_sound, Depth depth, const char *recipe, const Error *err)
{
    tally->sound += is_sound;
    tally->compiled += is_sound && depth == WITH_COMPILING;
    tally->failed += !is_sound;
    if (!is_sound)
        printf("FAILED %s: %s\n", recipe, err->message);
}

/* Where cuDNN is known to rank an engine without tensor cores first. */
static bool may_be_plain(const Call *call, int architecture)
{
    const ConvParameters *parameters = call->parameters;
    return call->tf32 || (architecture < AMPERE && call->kernel == KERNEL_CONV_INPUT_GRADIENT &&
                          parameters->window.stride[0] > 1);
}

/* Those that compile are grouped: the first in each direction stands for the rest. */
static void check_convolutions(Tally *tally, const Demands *demands, int architecture, bool all)
{
    bool has_compiled[KERNEL_COUNT] = {0};
    DataType mixed = architecture < AMPERE ? TYPE_F16 : TYPE_BF16;
    for (int i = 0; i < demands->convolution_count; i++) {
        const Call *call = &demands->convolutions[i].call;
        if (architecture < AMPERE && (call->tf32 || call->in[0].shape.type == TYPE_BF16))
            continue;
        const ConvParameters *parameters = call->parameters;
        bool is_chosen = parameters->groups > 1 && call->in[0].shape.type == mixed &&
                         !has_compiled[call->kernel] &&
                         (architecture == 90 || architecture < AMPERE);
        has_compiled[call->kernel] |= is_chosen;
        Depth depth = all || is_chosen ? WITH_COMPILING : UP_TO_COMPILING;
        Error err;
        bool is_sound =
            judge_convolution(call, architecture, depth, may_be_plain(call, architecture), &err) ||
            fail_within(&err, "sm_%d: %s of %s and %s in %s", architecture,
                        kernel_name(call->kernel), shape_text(call->in[0].shape).text,
                        shape_text(call->in[1].shape).text, type_name(call->in[0].shape.type));
        count(tally, is_sound, depth, demands->convolutions[i].recipe, &err);
    }
}

/* Each architecture compiles the first graph in each direction. Hopper does so for the first with
 * dropout too, and Ampere for the first in fp16. */
static void check_attentions(Tally *tally, const Demands *demands, int architecture, bool all)
{
    bool has_compiled[KERNEL_COUNT][2] = {0};
    for (int i = 0; i < demands->attention_count; i++) {
        const Attention *attention = &demands->attentions[i];
        const AttentionConfig *form = &attention->form;
        if (attention_unsupported_reason(form, architecture, dnn.cudnnGetVersion())) {
            tally->plain++;
            continue;
        }
        bool is_second = (architecture == 90 && form->dropout_threshold) ||
                         (architecture == AMPERE && form->type == TYPE_F16);
        bool *done = &has_compiled[attention->kernel][is_second];
        Depth depth = all || !*done ? WITH_COMPILING : UP_TO_COMPILING;
        *done = true;
        Error err;
        bool is_sound = judge_attention(form, attention->kernel, architecture, depth, &err) ||
                        fail_within(&err, "sm_%d: %s of %dx%dx%dx%d", architecture,
                                    kernel_name(attention->kernel), form->sequences, form->heads,
                                    form->length, form->head_size);
        count(tally, is_sound, depth, attention->recipe, &err);
    }
}

static int report(int architecture, const char *subject, Tally tally)
{
    printf("sm_%d %s: %d sound, %d in full, %d plain, %d failed\n", architecture, subject,
           tally.sound, tally.compiled, tally.plain, tally.failed);
    fflush(stdout);
    return tally.failed;
}

static bool check(Demands *demands, char **recipes, const int *targets, bool all)
{
    for (; *recipes; recipes++) {
        Error err;
        if (!demands_gather(demands, *recipes, &err)) {
            printf("FAILED %s\n", err.message);
            return false;
        }
    }
    int failed = 0;
    for (const int *architecture = targets; *architecture; architecture++) {
        Tally convolutions = {0}, attentions = {0};
        check_convolutions(&convolutions, demands, *architecture, all);
        check_attentions(&attentions, demands, *architecture, all);
        failed += report(*architecture, "convolution", convolutions);
        failed += report(*architecture, "attention", attentions);
    }
    return !failed;
}

int main(int argc, char **argv)
{
    bool all = argc > 1 && strcmp(argv[1], "all") == 0;
    bool plants = argc > 1 && strcmp(argv[1], "wrong-type") == 0;
    bool is_old = argc > 1 && strcmp(argv[1], "old") == 0;
    char **recipes = argv + 1 + (all || plants || is_old);
    if (!*recipes) {
        fprintf(stderr, "usage: %s [all | old | wrong-type] RECIPE...\n", argv[0]);
        return 2;
    }
    if (!rig_start())
        return SKIPPED;
    if (plants)
        rig_plant_wrong_type();
    Demands demands = {0};
    bool passed = check(&demands, recipes, is_old ? old_architectures : architectures, all);
    arena_free(&demands.arena);
    return !passed;
}
