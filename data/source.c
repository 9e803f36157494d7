#include "data/source.h"

#include "base/config/numeral.h"

#include <string.h>

static const Field source_fields[] = {
    {FIELD(SplitFiles, images), .result_neutral = true, .required = true,
     .help = "The file of inputs: N x H x W or N x H x W x C images, or N x F feature vectors."},
    {FIELD(SplitFiles, labels), .result_neutral = true,
     .help = "The file of N class numbers, from 0, where -100 marks a sample without a target. In "
             "regression it holds N or N x K numbers."},
    {FIELD(SplitFiles, targets), .result_neutral = true, .help = "Another name for `labels`."},
};

const Section source_section = {
    .name = "files",
    .help = "The two files that hold a split of idx or npy data.",
    SECTION(SplitFiles, source_fields),
};

bool source_has_files(const SplitFiles *source)
{
    return source->images.text || source->path_count > 0;
}

static bool read_pair(SplitFiles *source, const Item *item, const char *path, Arena *arena,
                      Error *err)
{
    if (!settings_read(source, &source_section, item, path, arena, err))
        return false;
    if (source->labels.text && source->targets.text)
        return settings_refuse(err, &source->origin, "targets",
                               "this is another name for labels; give one of the two");
    return source->labels.text || source->targets.text ||
           settings_refuse(err, &source->origin, "labels",
                           "this key is required; name the file of labels or targets");
}

/* What follows the number that a scalar starts with, less spaces; NULL if it starts with none. */
static const char *after_number(Numeral *number, const Item *item)
{
    const char *text = item->kind == ITEM_SCALAR ? item->text : "";
    const char *end = text + numeral_scan(number, text);
    return end == text ? NULL : end + strspn(end, " ");
}

/* Unlike a plain section, a split that is not given stays zeroed, and is not written. */
static bool read_source(void *member, const Field *field, const Item *item, const char *path,
                        Arena *arena, Error *err)
{
    SplitFiles *source = member;
    if (item->kind == ITEM_MAP)
        return read_pair(source, item, path, arena, err);
    const char *unit = after_number(&(Numeral){0}, item);
    bool listed = item->kind == ITEM_LIST;
    if ((unit && strcmp(unit, "%") == 0) || (listed && item->count == 0))
        return item_refuse(err, item, path,
                           "expected a path, a list of paths or {images: FILE, labels: FILE}");
    *source = (SplitFiles){.origin = {item, path, false}, .path_count = listed ? item->count : 1};
    source->paths = ARENA_NEW(arena, Path, source->path_count);
    for (int i = 0; i < source->path_count; i++)
        if (!field_path.read(&source->paths[i], field, listed ? item->values[i] : item, path, arena,
                             err))
            return false;
    return true;
}

static bool read_source_or_part(void *member, const Field *field, const Item *item,
                                const char *path, Arena *arena, Error *err)
{
    Numeral percent;
    const char *unit = after_number(&percent, item);
    if (unit && !*unit)
        return item_refuse(err, item, path,
                           "expected a percentage of the training set, such as 10%%; for a folder "
                           "of this name, write ./%s",
                           item->text);
    if (!unit || strcmp(unit, "%") != 0)
        return read_source(member, field, item, path, arena, err);
    if (percent.value <= 0 || percent.value >= 100)
        return item_refuse(err, item, path,
                           "%s is not above 0%% and below 100%%; for no validation, leave the key "
                           "out or set it to null",
                           item->text);
    *(SplitFiles *)member = (SplitFiles){.percent = percent.value};
    return true;
}

static Item *write_source(const void *member, const Field *field, Arena *arena)
{
    const SplitFiles *source = member;
    if (source->percent > 0)
        return item_scalar(arena, arena_format(arena, "%s%%", numeral_text(source->percent).text));
    if (source->path_count == 0)
        return settings_write(source, &source_section, arena);
    Item *list = item_new(arena, ITEM_LIST);
    for (int i = 0; i < source->path_count; i++)
        item_append(arena, list, field_path.write(&source->paths[i], field, arena));
    return list->count == 1 ? list->values[0] : list;
}

/* A percentage is text, as a path is. */
static json_t *source_schema(const Field *field)
{
    return json_pack("{s:[o, o, {s:s, s:o, s:i}]}", "anyOf", field_section.schema(field),
                     field_path.schema(field), "type", "array", "items", field_path.schema(field),
                     "minItems", 1);
}

const FieldType field_source = {read_source, write_source, source_schema, "paths, or two files"};
const FieldType field_source_or_part = {read_source_or_part, write_source, source_schema,
                                        "paths, two files or a percentage"};
