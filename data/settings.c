/* The table of the `data` section. */
#include "base/numeral.h"
#include "data/augment.h"
#include "data/reader.h"

#include <string.h>

static const Field source_fields[] = {
    {FIELD(Source, images), .incidental = true, .required = true,
     .help = "The file of inputs: N x H x W or N x H x W x C images, or N x F feature vectors."},
    {FIELD(Source, labels), .incidental = true, .required = true,
     .help = "The file of N class numbers, from 0. The label -100 marks a sample without a "
             "target."},
};

static const Section source_section = {
    .name = "files",
    .help = "The two files that hold a split.",
    SECTION(Source, source_fields),
};

/* Unlike a plain section, a split that is not given stays zeroed, and is not written. */
static bool read_files(void *member, const Field *field, const Item *item, const char *path,
                       Arena *arena, Error *err)
{
    if (item->kind != ITEM_MAP)
        return item_refuse(err, item, path,
                           "expected two files; write {images: FILE, labels: FILE}");
    return settings_read(member, field->section, item, path, arena, err);
}

static Item *write_files(const void *member, const Field *field, Arena *arena)
{
    return settings_write(member, field->section, arena);
}

static json_t *files_schema(const Field *field)
{
    return field_section.schema(field);
}

static const FieldType field_files = {read_files, write_files, files_schema, "two files"};

static bool read_files_or_part(void *member, const Field *field, const Item *item, const char *path,
                               Arena *arena, Error *err)
{
    if (item->kind == ITEM_MAP)
        return read_files(member, field, item, path, arena, err);
    const char *text = item->kind == ITEM_SCALAR ? item->text : "";
    Numeral percent;
    const char *end = text + numeral_scan(&percent, text);
    if (end == text || strcmp(end + strspn(end, " "), "%") != 0)
        return item_refuse(err, item, path,
                           "expected a percentage of the training set, such as 10%%, or "
                           "{images: FILE, labels: FILE}");
    if (percent.value <= 0 || percent.value >= 100)
        return item_refuse(err, item, path,
                           "%s is not above 0%% and below 100%%; for no validation, leave the key "
                           "out or set it to null",
                           text);
    *(Source *)member = (Source){.percent = percent.value};
    return true;
}

static Item *write_files_or_part(const void *member, const Field *field, Arena *arena)
{
    const Source *source = member;
    if (source->percent == 0)
        return write_files(member, field, arena);
    return item_scalar(arena, arena_format(arena, "%s%%", numeral_text(source->percent).text));
}

static json_t *files_or_part_schema(const Field *field)
{
    return json_pack("{s:[o,{s:s,s:s}]}", "anyOf", files_schema(field), "type", "string", "pattern",
                     "^" NUMERAL_PATTERN " *%$");
}

static const FieldType field_files_or_part = {read_files_or_part, write_files_or_part,
                                              files_or_part_schema, "two files, or a percentage"};

static const Field normalize_fields[] = {
    {FIELD(Normalize, mean), .fallback = "0",
     .help = "What is subtracted: one number, or one per channel or feature."},
    {FIELD(Normalize, std), .fallback = "1", .min = {OPEN, 0},
     .help = "What the difference is divided by: one number, or one per channel or feature."},
};

static const Section normalize_section = {
    .name = "normalize",
    .help = "The model sees (x - mean) / std.",
    SECTION(Normalize, normalize_fields),
};

static const Field data_fields[] = {
    {FIELD(DataSettings, format), .required = true, .choices = reader_names,
     .help = "How samples are stored: IDX files as MNIST has them, gzipped or not; NumPy's .npy "
             "files; or synthetic images that need no file."},
    {FIELD_OF(DataSettings, train, &field_files), .section = &source_section, .required = true,
     .only = "idx npy", .help = "The training set."},
    {FIELD_OF(DataSettings, valid, &field_files_or_part), .section = &source_section,
     .help = "The validation set. A percentage, such as 10%, holds out that part of each class of "
             "the training set. Without this key there is no validation."},
    {FIELD_OF(DataSettings, test, &field_files), .section = &source_section, .only = "idx npy",
     .help = "The test set, which training checks but never scores."},
    {FIELD(DataSettings, samples), .fallback = "4096", .min = {CLOSED, 1}, .max = {CLOSED, 2e7},
     .only = "synthetic", .help = "The number of images, those held out included."},
    {FIELD(DataSettings, size), .fallback = "224", .min = {CLOSED, 1}, .max = {CLOSED, 4096},
     .only = "synthetic", .help = "The height and width of an image."},
    {FIELD(DataSettings, channels), .fallback = "3", .min = {CLOSED, 1}, .max = {CLOSED, 16},
     .only = "synthetic", .help = "The channels of an image."},
    {FIELD(DataSettings, classes), .fallback = "10", .min = {CLOSED, 1}, .max = {CLOSED, 1e6},
     .only = "synthetic", .help = "The number of classes, which the images take in turn."},
    {FIELD(DataSettings, split_seed), .fallback = "0", .min = {CLOSED, 0},
     .help = "Chooses the samples that a percentage as `valid` holds out. It is apart from `seed`, "
             "so that runs with different seeds are scored on the same samples."},
    {FIELD(DataSettings, shuffle), .fallback = "true",
     .help = "Whether each epoch takes the training set in a new order, or all take it as stored."},
    {FIELD(DataSettings, augment), .fallback = "[]", .variants = augment_sections,
     .help = "Random changes to each training image, applied in the order listed and before "
             "`normalize`."},
    {FIELD(DataSettings, normalize), .section = &normalize_section,
     .help = "The model sees (x - mean) / std, where x is an 8-bit pixel over 255, a 16-bit pixel "
             "over 65535, or any other value as stored."},
    {FIELD(DataSettings, workers), .incidental = true, .fallback = "auto", .word = "auto",
     .min = {CLOSED, 0}, .max = {CLOSED, 1024},
     .help = "Threads per host that prepare shards ahead of their use. With 0, each device "
             "prepares its own. The number changes no result."},
};

const Section data_section = {
    .name = "data",
    .help = "The samples to train on and to score, and how they are prepared.",
    SECTION(DataSettings, data_fields),
};
