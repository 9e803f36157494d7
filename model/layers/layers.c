/* What all kinds of layer share: names, layouts and the registry. */
#include "model/layers/layers.h"

#include "base/os/extensions.h"
#include "model/io/state_dict.h"
#include "model/layers/containers.h"

#include <string.h>

enum { MAX_NAME_BYTES = 64 };

/* A name starts with no digit, so it is never another layer's number. */
static bool read_name(void *member, const Field *field, const Item *item, const char *path,
                      Arena *arena, Error *err)
{
    if (!field_text.read(member, field, item, path, arena, err))
        return false;
    const char *name = item->text;
    if (strlen(name) > MAX_NAME_BYTES)
        return item_refuse(err, item, path, "it is longer than the limit of %d bytes; shorten it",
                           MAX_NAME_BYTES);
    if (!glob_matches("[A-Za-z_]*", name) || glob_matches("@(*[!A-Za-z0-9_.-]*|*..*|*.)", name))
        return item_refuse(err, item, path,
                           "%s is no name; start with a letter, and use letters, digits, _ and -, "
                           "with single dots between parts",
                           word_quoted(name).text);
    const char *weight = arena_format(arena, "%s.weight", name);
    if (strcmp(state_dict_plain_name(arena, weight), weight) != 0)
        return item_refuse(err, item, path,
                           "%s would be taken for one of PyTorch's wrappers when its weights are "
                           "loaded; choose another name",
                           word_quoted(name).text);
    return true;
}

static Item *write_name(const void *member, const Field *field, Arena *arena)
{
    return field_text.write(member, field, arena);
}

static json_t *name_schema(const Field *field)
{
    return field_text.schema(field);
}

const FieldType field_layer_name = {read_name, write_name, name_schema, .noun = "name"};

const Field layer_fields[] = {LAYER_FIELDS};

LayerLayout layout_of(const Builder *builder, Shape x)
{
    if (builder->has_token_rows)
        return x.rank == 1 ? LAYOUT_IDS : LAYOUT_TEXT;
    static const LayerLayout by_rank[] = {[2] = LAYOUT_VECTOR, LAYOUT_TOKENS, LAYOUT_IMAGE};
    return by_rank[x.rank];
}

ShortText layout_text(const Builder *builder, Shape x)
{
    ShortText sample = shape_text(shape_of_sample(x));
    switch (layout_of(builder, x)) {
    case LAYOUT_IMAGE:
        return short_text("an image (%s)", sample.text);
    case LAYOUT_TOKENS:
        return short_text("tokens (%s)", sample.text);
    case LAYOUT_VECTOR:
        return short_text("a vector of %s", sample.text);
    case LAYOUT_TEXT:
        return short_text("text with %s features for each token", sample.text);
    default:
        return short_text("the ids of tokens");
    }
}

// clang-format off
#define SECTION_OF(name) &name##_layer.section,
const Section *const layer_kinds[] = {
    LAYERS(SECTION_OF)
    &residual_layer.section,
    &repeat_section,
    &block_use_section,
    NULL,
};
// clang-format on
