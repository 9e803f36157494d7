#include "model/families/architecture.h"

#include "model/families/convnet.h"

/* Of the first of these tensors that the file has; the list ends with NULL. */
static int64_t first_extent(const Safetensors *stored, const char *const *names, int axis)
{
    int64_t extent = 0;
    for (; *names && !extent; names++)
        extent = safetensors_extent(stored, *names, axis);
    return extent;
}

static bool infer_family(Architecture *found, const Safetensors *stored, double stated_width,
                         Error *err)
{
    if (safetensors_extent(stored, "layer1.0.conv1.weight", 0) &&
        safetensors_extent(stored, "conv1.weight", 0)) {
        found->type = MODEL_RESNET;
        found->stem =
            safetensors_extent(stored, "conv1.weight", 2) == 3 ? STEM_SMALL : STEM_IMAGENET;
        return resnet_find_depth(&found->depth, stored, err);
    }
    static const Choice mobile_types[] = {MODEL_MOBILENET_V2, MODEL_MNASNET};
    for (int i = 0; i < COUNT_OF(mobile_types) && !found->width; i++) {
        found->width = mobile_find_width(mobile_types[i], stored, stated_width);
        found->type = found->width ? mobile_types[i] : MODEL_LAYERS;
    }
    return true;
}

bool architecture_infer(Architecture *found, const Safetensors *stored, double stated_width,
                        Error *err)
{
    static const char *const stems[] = {"conv1.weight", "conv_stem.weight", "features.0.0.weight",
                                        "layers.0.weight", NULL};
    static const char *const heads[] = {"fc.weight", "classifier.1.weight", "classifier.weight",
                                        NULL};
    *found = (Architecture){.channels = first_extent(stored, stems, 1),
                            .classes = first_extent(stored, heads, 0)};
    return infer_family(found, stored, stated_width, err);
}

const char *architecture_text(Arena *arena, const Architecture *architecture)
{
    if (architecture->type == MODEL_LAYERS)
        return "no model that Lockstep has";
    if (architecture->type == MODEL_RESNET)
        return arena_format(arena, "a ResNet-%s%s", resnet_depths[architecture->depth],
                            architecture->stem == STEM_SMALL ? " with the small stem" : "");
    return arena_format(arena, "a %s of width %g", model_types[architecture->type],
                        architecture->width);
}
