#include "model/io/preprocessor.h"

#include "base/os/extensions.h"
#include "model/io/config.h"

#include <math.h>
#include <string.h>

/* Pillow's filters, by their numbers. */
static const char *const filters[] = {"nearest", "lanczos", "bilinear", "bicubic",
                                      "box",     "hamming", NULL};

/* A class of transformers, and what it means by the keys that a file leaves out. */
typedef struct Processor {
    const char *name; /* less "ImageProcessor", or "FeatureExtractor" as it once was */
    const char *defaults;
} Processor;

#define HALVES "\"image_mean\": 0.5, \"image_std\": 0.5"
#define AS_CLIP                                                                                   \
    "{\"size\": 224, \"default_to_square\": false, \"do_center_crop\": true, \"crop_size\": 224," \
    "\"resample\": 3, \"image_mean\": [0.48145466, 0.4578275, 0.40821073],"                       \
    "\"image_std\": [0.26862954, 0.26130258, 0.27577711]}"

static const Processor processors[] = {
    {"ViT", "{\"size\": 224, \"resample\": 2, " HALVES "}"},
    {"DeiT",
     "{\"size\": 256, \"do_center_crop\": true, \"crop_size\": 224, \"resample\": 3, " HALVES "}"},
    {"ConvNext",
     "{\"size\": 384, \"default_to_square\": false, \"crop_pct\": 0.875, \"resample\": 3, " HALVES
     "}"},
    {"Bit", AS_CLIP},
    {"CLIP", AS_CLIP},
};

static const char known_keys[] =
    "image_processor_type feature_extractor_type do_resize size default_to_square resample "
    "do_center_crop crop_size crop_pct do_rescale rescale_factor do_normalize image_mean image_std "
    /* These leave an RGB image's numbers alone. */
    "processor_class do_convert_rgb data_format input_data_format device return_tensors "
    "disable_grouping pad_size";

static const FixedKey fixed[] = {{"do_pad", "false"}, {0}};

static const Processor *find_processor(const char *name)
{
    for (int i = 0; i < COUNT_OF(processors); i++) {
        ShortText glob = short_text("%s@(ImageProcessor|FeatureExtractor)*", processors[i].name);
        if (glob_matches(glob.text, name))
            return &processors[i];
    }
    return NULL;
}

static bool is_on(const json_t *config, const char *key)
{
    return !json_is_false(json_member(config, key));
}

/* A number is a square. Zeros for what is no size. */
static Pair read_pair(const json_t *size)
{
    if (json_is_integer(size))
        return (Pair){json_integer_value(size), json_integer_value(size)};
    if (json_array_size(size) == 2)
        return (Pair){json_integer_value(json_array_get(size, 0)),
                      json_integer_value(json_array_get(size, 1))};
    return (Pair){json_integer_at(size, "height"), json_integer_at(size, "width")};
}

static bool is_size(Pair size)
{
    enum { MOST = 1 << 16 };
    return size.height > 0 && size.width > 0 && size.height <= MOST && size.width <= MOST;
}

/* An image is scaled to `box`, or until it covers that, and its centre is cut to `kept`. */
typedef struct Framing {
    Pair box, kept;
    bool keeps_aspect;
} Framing;

static Framing read_framing(const json_t *config, bool has_crop_pct)
{
    enum { CONVNEXT_STRETCHES_FROM = 384 };
    const json_t *size = json_member(config, "size");
    const json_t *edge = json_member(size, "shortest_edge");
    bool is_edge = json_is_integer(size) && !is_on(config, "default_to_square");
    Framing framing = {.box = read_pair(edge ? edge : size), .keeps_aspect = edge || is_edge};
    double fraction = json_number_at(config, "crop_pct");
    if (has_crop_pct) {
        framing.kept = framing.box;
        framing.keeps_aspect = framing.kept.height < CONVNEXT_STRETCHES_FROM;
        int64_t side = fraction >= 0.01 ? (int64_t)((double)framing.kept.height / fraction) : 0;
        framing.box = framing.keeps_aspect ? (Pair){side, side} : framing.box;
    } else if (json_is_true(json_member(config, "do_center_crop"))) {
        framing.kept = read_pair(json_member(config, "crop_size"));
    } else {
        framing.kept = framing.box;
    }
    return framing;
}

/* As data.crop_fraction is applied. */
static int64_t side_before_crop(int64_t kept, double fraction)
{
    return (int64_t)((double)kept / fraction);
}

static const char *name_resize(const json_t *config, Framing framing, double fraction,
                               bool has_crop_pct)
{
    if (!is_on(config, "do_resize"))
        return "do_resize: false";
    if (json_member(json_member(config, "size"), "longest_edge"))
        return "longest_edge";
    if (framing.keeps_aspect && !has_crop_pct &&
        !json_is_true(json_member(config, "do_center_crop")))
        return "shortest_edge with no crop";
    if (side_before_crop(framing.kept.width, fraction) != framing.box.width)
        return "a crop of another shape";
    return framing.keeps_aspect ? "crop_floor" : "stretch";
}

static bool read_resizing(WeightsMeta *meta, const json_t *config, bool has_crop_pct, Error *err)
{
    Framing framing = read_framing(config, has_crop_pct);
    if (!is_size(framing.box) || !is_size(framing.kept))
        return refuse(err, "its size, crop_size and crop_pct give no size in pixels; mend them");
    double fraction = (double)framing.kept.height / (double)framing.box.height;
    if (side_before_crop(framing.kept.height, fraction) < framing.box.height)
        fraction = nextafter(fraction, 0);
    const json_t *filter = json_member(config, "resample");
    int64_t number = json_is_integer(filter) ? json_integer_value(filter) : -1;
    if (number < 0 || number >= COUNT_OF(filters) - 1)
        return refuse(err, "its resample is not the number of one of Pillow's filters; mend it");
    meta->input = SHAPE(TYPE_U8, framing.kept.height, framing.kept.width, 3);
    meta->resize = name_resize(config, framing, fraction, has_crop_pct);
    meta->crop_fraction = fraction;
    meta->interpolation = filters[number];
    return true;
}

/* Lockstep's pixels go up to 1, so another rescale_factor is folded into the mean and std. */
static bool read_normalization(WeightsMeta *meta, Arena *arena, json_t *config, Error *err)
{
    if (!is_on(config, "do_normalize"))
        json_object_update_new(config, json_pack("{s:i, s:i}", "image_mean", 0, "image_std", 1));
    if (!weights_meta_read_numbers(&meta->mean, config, "image_mean", arena, err) ||
        !weights_meta_read_numbers(&meta->std, config, "image_std", arena, err))
        return false;
    double white = 1;
    if (!is_on(config, "do_rescale"))
        white = UINT8_MAX;
    else if (json_member(config, "rescale_factor"))
        white = UINT8_MAX * json_number_at(config, "rescale_factor");
    if (!(white > 1e-9))
        return refuse(err, "its rescale_factor must be a number above 0");
    if (fabs(white - 1) < 1e-9)
        return true;
    for (int i = 0; i < meta->mean.count; i++)
        meta->mean.values[i] /= white;
    for (int i = 0; i < meta->std.count; i++)
        meta->std.values[i] /= white;
    return true;
}

bool preprocessor_read(WeightsMeta *meta, Arena *arena, json_t *config, const char *usual_processor,
                       Error *err)
{
    const char *name = json_text_at(config, "image_processor_type");
    name = name ? name : json_text_at(config, "feature_extractor_type");
    name = name ? name : usual_processor;
    const Processor *processor = find_processor(name);
    if (!processor)
        return refuse(err,
                      "Lockstep does not have its processor %s; remove the file, and state "
                      "data.size, data.resize and data.normalize",
                      word_quoted(name).text);
    json_auto_t *whole = json_loads(processor->defaults, 0, NULL);
    bool has_crop_pct = json_object_get(whole, "crop_pct");
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value) {
        if (!config_check_key(key, value, fixed, words_include(known_keys, key), name, err))
            return false;
        if (!json_is_null(value))
            json_object_set(whole, key, value);
    }
    return read_resizing(meta, whole, has_crop_pct, err) &&
           read_normalization(meta, arena, whole, err);
}

static json_t *describe_pair(int64_t height, int64_t width)
{
    return json_pack("{s:I, s:I}", "height", (json_int_t)height, "width", (json_int_t)width);
}

json_t *preprocessor_describe(const WeightsMeta *meta)
{
    int64_t height = meta->input.dims[0], width = meta->input.dims[1];
    int64_t channels = shape_columns(meta->input);
    double fraction = meta->resize ? meta->crop_fraction : 1;
    Pair box = {side_before_crop(height, fraction), side_before_crop(width, fraction)};
    bool keeps_aspect = meta->resize && strcmp(meta->resize, "stretch") != 0;
    bool crops = keeps_aspect || fraction < 1;
    json_int_t edge = larger(box.height, box.width);
    json_t *size = keeps_aspect ? json_pack("{s:I}", "shortest_edge", edge)
                                : describe_pair(box.height, box.width);
    int filter = words_find(filters, meta->resize ? meta->interpolation : "bilinear");
    json_t *config = json_pack("{s:s, s:b, s:b, s:o, s:i, s:b}", "image_processor_type",
                               crops ? "BitImageProcessor" : "ViTImageProcessor", "do_convert_rgb",
                               channels == 3, "do_resize", true, "size", size, "resample", filter,
                               "do_center_crop", crops);
    if (crops)
        json_object_set_new(config, "crop_size", describe_pair(height, width));
    json_object_update_new(config,
                           json_pack("{s:b, s:f, s:b, s:o, s:o}", "do_rescale", true,
                                     "rescale_factor", 1.0 / UINT8_MAX, "do_normalize", true,
                                     "image_mean", weights_meta_per_channel(meta->mean, channels),
                                     "image_std", weights_meta_per_channel(meta->std, channels)));
    return config;
}
