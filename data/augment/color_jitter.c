/* torchvision's ColorJitter. */
#include "data/augment/interval.h"
#include "data/augment/operations.h"

#include <math.h>

typedef struct Jitter {
    Origin origin;
    Numbers brightness;
    Numbers contrast;
    Numbers saturation;
    Numbers hue;
} Jitter;

#define FACTOR_BOUNDS .min = {CLOSED, 0}, .max = {CLOSED, MAX_COLOR_FACTOR - 1}

static const Field fields[] = {
    {FIELD(Jitter, brightness), FACTOR_BOUNDS,
     .help = "How far its factor may be from 1, such as 0.4; or the lowest and highest factor."},
    {FIELD(Jitter, contrast), FACTOR_BOUNDS, .help = "As brightness is given."},
    {FIELD(Jitter, saturation), FACTOR_BOUNDS,
     .help = "As brightness is given. Grey images have none."},
    {FIELD(Jitter, hue), .min = {CLOSED, -0.5}, .max = {CLOSED, 0.5},
     .help = "The largest turn of the colour wheel either way, such as 0.1; or the lowest and "
             "highest."},
};

enum { PROPERTIES = COUNT_OF(fields) };

static Numbers stated(const Jitter *jitter, int property)
{
    return *(const Numbers *)((const char *)jitter + fields[property].offset);
}

static bool jitter_property(Canvas image, const Jitter *jitter, int property, uint32_t word,
                            Error *err)
{
    static const Adjustment adjustments[PROPERTIES] = {ADJUST_BRIGHTNESS, ADJUST_CONTRAST,
                                                       ADJUST_SATURATION, ADJUST_HUE};
    Numbers numbers = stated(jitter, property);
    if (!numbers.count)
        return true;
    bool is_hue = adjustments[property] == ADJUST_HUE;
    Interval amounts = interval_about(is_hue ? 0 : 1, numbers);
    if (!is_hue)
        amounts.lowest = fmax(amounts.lowest, 0);
    return canvas_adjust(image, adjustments[property], interval_draw(amounts, word), err);
}

static bool apply(Canvas image, const void *settings, Rng rng, Error *err)
{
    RandomWords amounts = rng_next(&rng);
    RandomWords shuffle = rng_next(&rng);
    int waiting[PROPERTIES] = {0, 1, 2, 3};
    for (int left = PROPERTIES; left > 0; left--) {
        uint32_t pick = random_below(shuffle.word[left - 1], left);
        int property = waiting[pick];
        waiting[pick] = waiting[left - 1];
        if (!jitter_property(image, settings, property, amounts.word[property], err))
            return false;
    }
    return true;
}

static bool check(const void *settings, Error *err)
{
    const Jitter *jitter = settings;
    bool has_any = false;
    for (int i = 0; i < PROPERTIES; i++) {
        if (!settings_given(&jitter->origin, fields[i].key))
            continue;
        if (!interval_check(&jitter->origin, fields[i].key, stated(jitter, i), err))
            return false;
        has_any = true;
    }
    return has_any || settings_refuse(err, &jitter->origin, NULL,
                                      "it would change nothing; give it amounts, such as "
                                      "{brightness: 0.4, contrast: 0.4, saturation: 0.4}");
}

const Augmentation color_jitter = {
    .section = {.name = "color_jitter",
                .help = "Changes brightness, contrast, saturation and hue by random amounts and in "
                        "a random order, as torchvision's ColorJitter does.",
                SECTION(Jitter, fields)},
    .check = check,
    .check_sample = adjustments_check_sample,
    .apply = apply,
};
