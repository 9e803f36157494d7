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

const char *features_text(Arena *arena, Features features)
{
    json_auto_t *list = json_array();
    for (int i = 0; i < features.count; i++)
        json_array_append_new(list, feature_json(&features.items[i]));
    return json_exact_text(arena, list);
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

bool features_parse(Features *features, Arena *arena, const char *text, Error *err)
{
    json_auto_t *list = json_loads(text, 0, NULL);
    features->count = (int)json_array_size(list);
    features->items = ARENA_NEW(arena, Feature, features->count);
    bool is_whole = features->count > 0;
    for (int i = 0; is_whole && i < features->count; i++)
        is_whole = parse_feature(&features->items[i], arena, json_array_get(list, i));
    return is_whole || refuse(err, "the saved encoding of the features is damaged");
}
