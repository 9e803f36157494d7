#include "data/augment/augment.h"

#include "data/augment/augmentation.h"

#include <string.h>

const Section *const augment_sections[] = {&random_flip.section,     &random_vertical_flip.section,
                                           &random_crop.section,     &random_resized_crop.section,
                                           &random_rotation.section, &color_jitter.section,
                                           &trivial_augment.section, &rand_augment.section,
                                           &random_erasing.section,  &mixup.section,
                                           &cutmix.section,          NULL};

static const Augmentation *entry_at(Variants list, int64_t index)
{
    return (const Augmentation *)list.values[index].section;
}

/* The list's count where nothing mixes. */
static int first_mixer(Variants list)
{
    int index = 0;
    while (index < list.count && !entry_at(list, index)->mix)
        index++;
    return index;
}

const Origin *augment_mixer(Variants list)
{
    int index = first_mixer(list);
    return index < list.count ? list.values[index].settings : NULL;
}

bool augment_check(Variants list, bool source_crops, Error *err)
{
    int mixer = first_mixer(list);
    for (int i = 0; i < list.count; i++) {
        const Augmentation *entry = entry_at(list, i);
        const Origin *origin = list.values[i].settings;
        if (source_crops && i > 0 && entry == &random_resized_crop)
            return settings_refuse(err, origin, NULL,
                                   "it decides which part of a file is decoded, so it must come "
                                   "first; move it to the start of the list");
        if (i > mixer && !entry->mix)
            return settings_refuse(err, origin, NULL,
                                   "%s mixes finished images, so it must come last; move this "
                                   "entry before it",
                                   entry_at(list, mixer)->section.name);
        if (entry->check && !entry->check(origin, err))
            return false;
    }
    return true;
}

bool augment_check_sample(Variants list, Shape sample, Error *err)
{
    for (int i = 0; i < list.count; i++) {
        const Augmentation *entry = entry_at(list, i);
        if (entry->check_sample && !entry->check_sample(list.values[i].settings, sample, err))
            return false;
    }
    return true;
}

static Canvas canvas_of(void *image, const SampleFormat *format, Workspace *workspace)
{
    const int64_t *dims = format->shape.dims;
    int64_t pixel_bytes = dims[2] * type_bytes(format->shape.type);
    return (Canvas){image, dims[0], dims[1], pixel_bytes, format, workspace};
}

uint8_t *canvas_copy(Canvas image, Error *err)
{
    ImageScratch *copy = &image.workspace->pixels;
    int64_t bytes = shape_bytes(image.format->shape);
    return scratch_reserve(copy, bytes, err) ? memcpy(copy->data, image.bytes, bytes) : NULL;
}

bool augment_image(void *image, const SampleFormat *format, Variants list, Rng rng,
                   Workspace *workspace, Error *err)
{
    Canvas canvas = canvas_of(image, format, workspace);
    for (uint32_t end = first_mixer(list); rng.entry < end; rng.entry++)
        if (!entry_at(list, rng.entry)->apply(canvas, list.values[rng.entry].settings, rng, err))
            return false;
    return true;
}

/* The choice uses the last counter of the first mixer's RNG, which no mixer reaches. */
static uint32_t choose_mixer(Variants list, Rng rng)
{
    rng.entry = first_mixer(list);
    rng.counter = UINT32_MAX;
    return rng.entry + random_below(rng_next(&rng).word[0], list.count - rng.entry);
}

bool augment_mix(Mixture micro_batch, const SampleFormat *format, Variants list, Rng rng,
                 Workspace *workspace, Error *err)
{
    int64_t bytes = shape_bytes(format->shape);
    int64_t last = micro_batch.count - 1;
    const uint8_t *last_image =
        canvas_copy(canvas_of(micro_batch.images + last * bytes, format, workspace), err);
    if (!last_image)
        return false;
    rng.entry = choose_mixer(list, rng);
    /* Downwards, so that image_b is still unmixed. */
    for (int64_t i = last; i >= 0; i--) {
        int32_t label_b = micro_batch.labels[i > 0 ? i - 1 : last];
        if (micro_batch.labels[i] == NO_TARGET || label_b == NO_TARGET)
            continue;
        uint8_t *image = micro_batch.images + i * bytes;
        const uint8_t *image_b = i > 0 ? image - bytes : last_image;
        Rng own = rng;
        own.place += i;
        micro_batch.labels_b[i] = label_b;
        micro_batch.lambdas[i] = entry_at(list, rng.entry)
                                     ->mix(canvas_of(image, format, workspace), image_b,
                                           list.values[rng.entry].settings, own);
    }
    return true;
}
