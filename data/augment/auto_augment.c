/* torchvision's TrivialAugmentWide and RandAugment. Both draw from the same operations, whose
 * magnitudes go from 0 to 30. */
#include "data/augment/operations.h"

enum { MAX_MAGNITUDE = 30 };

typedef enum Policy { POLICY_TRIVIAL, POLICY_RAND, POLICIES } Policy;

typedef struct Operation {
    enum { IDENTITY, WARPS, ADJUSTS } kind;
    int which;             /* a Warp or an Adjustment */
    double first;          /* its amount at magnitude 0 */
    double last[POLICIES]; /* and at the greatest */
    bool is_signed;        /* it goes either way at even odds: from 0, or from a factor of 1 */
} Operation;

/* RandAugment's translations are parts of the image's side, and TrivialAugment's are pixels. */
static const Operation operations[] = {
    {.kind = IDENTITY},
    {WARPS, WARP_SHEAR_X, 0, {0.99, 0.3}, true},
    {WARPS, WARP_SHEAR_Y, 0, {0.99, 0.3}, true},
    {WARPS, WARP_TRANSLATE_X, 0, {32, 150.0 / 331}, true},
    {WARPS, WARP_TRANSLATE_Y, 0, {32, 150.0 / 331}, true},
    {WARPS, WARP_ROTATE, 0, {135, 30}, true},
    {ADJUSTS, ADJUST_BRIGHTNESS, 0, {0.99, 0.9}, true},
    {ADJUSTS, ADJUST_SATURATION, 0, {0.99, 0.9}, true},
    {ADJUSTS, ADJUST_CONTRAST, 0, {0.99, 0.9}, true},
    {ADJUSTS, ADJUST_SHARPNESS, 0, {0.99, 0.9}, true},
    {ADJUSTS, ADJUST_POSTERIZE, 8, {2, 4}, false},
    {ADJUSTS, ADJUST_SOLARIZE, 1, {0, 0}, false},
    {ADJUSTS, .which = ADJUST_AUTOCONTRAST},
    {ADJUSTS, .which = ADJUST_EQUALIZE},
};

/* torch.linspace, whose floats count from the nearer end. Their last bit decides a translation's
 * whole pixels, and on which side of a threshold a level lies. */
static double linspace_at(float first, float last, int64_t magnitude)
{
    double step = (last - first) / MAX_MAGNITUDE;
    if (magnitude < MAX_MAGNITUDE / 2)
        return (float)(first + step * (double)magnitude);
    return (float)(last - step * (double)(MAX_MAGNITUDE - magnitude));
}

/* Uses the first two words. */
static bool apply_one(Canvas image, Policy policy, int64_t magnitude, RandomWords drawn, Error *err)
{
    const Operation *operation = &operations[random_below(drawn.word[0], COUNT_OF(operations))];
    if (operation->kind == IDENTITY)
        return true;
    double last = operation->last[policy];
    bool is_relative = policy == POLICY_RAND && operation->kind == WARPS;
    if (is_relative && operation->which == WARP_TRANSLATE_X)
        last *= (double)image.width;
    if (is_relative && operation->which == WARP_TRANSLATE_Y)
        last *= (double)image.height;
    double amount = linspace_at((float)operation->first, (float)last, magnitude);
    if (operation->is_signed && random_below(drawn.word[1], 2))
        amount = -amount;
    if (operation->kind == WARPS)
        return canvas_warp(image, operation->which, amount, err);
    return canvas_adjust(image, operation->which, operation->is_signed ? 1 + amount : amount, err);
}

static bool apply_trivial(Canvas image, const void *settings, Rng rng, Error *err)
{
    (void)settings;
    RandomWords drawn = rng_next(&rng);
    int64_t magnitude = random_below(drawn.word[2], MAX_MAGNITUDE + 1);
    return apply_one(image, POLICY_TRIVIAL, magnitude, drawn, err);
}

const Augmentation trivial_augment = {
    .section = {.name = "trivial_augment",
                .help = "Applies one of 14 operations at a random magnitude, as torchvision's "
                        "TrivialAugmentWide does.",
                .size = sizeof(Origin)},
    .check_sample = adjustments_check_sample,
    .apply = apply_trivial,
};

typedef struct RandAugment {
    Origin origin;
    int64_t num_ops;
    int64_t magnitude;
} RandAugment;

static bool apply_rand(Canvas image, const void *settings, Rng rng, Error *err)
{
    const RandAugment *own = settings;
    for (int64_t i = 0; i < own->num_ops; i++)
        if (!apply_one(image, POLICY_RAND, own->magnitude, rng_next(&rng), err))
            return false;
    return true;
}

static const Field rand_fields[] = {
    {FIELD(RandAugment, num_ops), .default_text = "2", .min = {CLOSED, 0}, .max = {CLOSED, 32},
     .help = "How many operations each image gets."},
    {FIELD(RandAugment, magnitude), .default_text = "9", .min = {CLOSED, 0},
     .max = {CLOSED, MAX_MAGNITUDE}, .help = "How strong they are."},
};

const Augmentation rand_augment = {
    .section = {.name = "rand_augment",
                .help = "Applies some of 14 operations at one magnitude, as torchvision's "
                        "RandAugment does.",
                SECTION(RandAugment, rand_fields),
                .shorthand = "magnitude"},
    .check_sample = adjustments_check_sample,
    .apply = apply_rand,
};
