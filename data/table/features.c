#include "data/table/features.h"

int64_t feature_width(const Feature *feature)
{
    return feature->categories.count ? feature->categories.count : 1 + feature->marks_missing;
}

int64_t features_width(Features features)
{
    int64_t width = 0;
    for (int i = 0; i < features.count; i++)
        width += feature_width(&features.items[i]);
    return width;
}

static json_t *feature_json(const Feature *feature)
{
    if (!feature->categories.count)
        return json_pack("{s:s, s:f, s:f, s:b}", "column", feature->column, "mean", feature->mean,
                         "std", feature->std, "marks_missing", feature->marks_missing);
    json_t *categories = json_array();
    for (int i = 0; i < feature->categories.count; i++)
        json_array_append_new(categories, json_string(feature->categories.values[i]));
    return json_pack("{s:s, s:o}", "column", feature->column, "categories", categories);
}

static json_t *features_json(Features features)
{
    json_t *list = json_array();
    for (int i = 0; i < features.count; i++)
        json_array_append_new(list, feature_json(&features.items[i]));
    return list;
}

const char *encoding_text(Arena *arena, Encoding encoding)
{
    json_auto_t *json = json_pack("{s:o, s:o}", "inputs", features_json(encoding.inputs), "targets",
                                  features_json(encoding.targets));
    return json_exact_text(arena, json);
}

static bool parse_feature(Feature *feature, Arena *arena, json_t *json)
{
    const char *column;
    json_t *categories = NULL;
    int marks_missing = false;
    if (json_unpack(json, "{s:s, s?o, s?F, s?F, s?b}", "column", &column, "categories", &categories,
                    "mean", &feature->mean, "std", &feature->std, "marks_missing",
                    &marks_missing) != 0)
        return false;
    feature->column = arena_format(arena, "%s", column);
    feature->marks_missing = marks_missing && !json_array_size(categories);
    for (size_t i = 0; i < json_array_size(categories); i++) {
        const char *category = json_string_value(json_array_get(categories, i));
        if (!category)
            return false;
        ARENA_APPEND(arena, feature->categories.values, feature->categories.count,
                     arena_format(arena, "%s", category));
    }
    return feature->categories.count || feature->std > 0;
}

static bool parse_features(Features *features, Arena *arena, const json_t *list)
{
    features->count = (int)json_array_size(list);
    features->items = ARENA_NEW(arena, Feature, features->count);
    for (int i = 0; i < features->count; i++)
        if (!parse_feature(&features->items[i], arena, json_array_get(list, i)))
            return false;
    return true;
}

bool encoding_parse(Encoding *encoding, Arena *arena, const char *text, Error *err)
{
    json_auto_t *json = json_loads(text, 0, NULL);
    bool is_whole = parse_features(&encoding->inputs, arena, json_object_get(json, "inputs")) &&
                    parse_features(&encoding->targets, arena, json_object_get(json, "targets"));
    return (is_whole && encoding->inputs.count) ||
           refuse(err, "the saved encoding of the features is damaged");
}
