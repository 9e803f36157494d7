/* What MobileNetV2, MNASNet and EfficientNet are made of: a stem, stages of inverted residual
 * blocks, and a wide 1x1 convolution. timm names them alike. */
#pragma once

#include "model/families/convnet.h"

enum { MOBILE_STAGES = 7, MOBILE_STEM_CHANNELS = 32, MOBILE_LAST_CHANNELS = 1280 };

/* Of a width or a depth. */
enum { MAX_MOBILE_FACTOR = 16 };

/* Of timm's model_args. */
// clang-format off
#define MOBILE_FIXED_KEYS {"pad_type", "[\"\"]"}, {"bn_eps", "[1e-5]"}, {"stem_kernel_size", "[3]"}
// clang-format on

typedef struct MobileStage {
    int64_t channels, blocks;
    int stride, kernel, expansion;
} MobileStage;

/* The names of a unit's convolution and norm. */
typedef const char *const UnitNames[2];

typedef struct MobileNames {
    UnitNames stem;
    UnitNames separable[2]; /* within a block without expansion: depthwise, projection */
    UnitNames inverted[3];  /* within any other: expansion, depthwise, projection */
    UnitNames last;
    const char *(*block)(Arena *arena, const MobileStage *stages, int stage, int64_t block);
} MobileNames;

extern const MobileNames mobile_timm_names;

/* A model's sizes, after its factors. The first stage has no expansion. */
typedef struct MobileSizes {
    int64_t stem;
    MobileStage stages[MOBILE_STAGES];
    int64_t last;
} MobileSizes;

typedef struct MobileDesign {
    const MobileNames *names;
    MobileStage stages[MOBILE_STAGES]; /* at a width and depth of 1 */
    int64_t (*last_channels)(double width);
    Activation activation;
    double momentum;
    bool squeezes_and_excites;
    bool first_block_has_no_shortcut;
    bool fan_out_is_per_group; /* see ConvUnit */
} MobileDesign;

/* `channels` times the width, rounded to a multiple of 8 that loses at most a tenth. */
int64_t mobile_scale_channels(double width, int64_t channels);

MobileSizes mobile_sizes(const MobileDesign *design, double width, double depth);

/* x: [samples, h, w, channels] -> [samples, h / 32, w / 32, sizes->last] */
Value *mobile_features(Builder *builder, Value *x, const MobileDesign *design,
                       const MobileSizes *sizes);

/* The channels that a file has, under the design's names or timm's, with 0 for what it lacks. They
 * are read from each stage's last block, by the counts that `sizes` comes with. */
void mobile_read_channels(MobileSizes *sizes, const MobileDesign *design,
                          const Safetensors *stored);

typedef bool MobileFactorTest(const MobileDesign *design, const MobileSizes *found, double factor);

/* Whether this width gives the channels that were found. */
MobileFactorTest mobile_has_width;

/* Nearby factors give the same tensors: `*factor` is kept if it fits, and else is the roundest that
 * does. Returns whether any does. */
bool mobile_find_factor(double *factor, MobileFactorTest *fits, const MobileDesign *design,
                        const MobileSizes *found);
