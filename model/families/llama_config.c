#include "model/families/llama_config.h"

#include <string.h>

enum { ROPE_DEFAULT, ROPE_LLAMA3 };
static const char *const rope_types[] = {"default", "llama3", NULL};

typedef struct RopeScaling {
    Origin origin;
    Choice rope_type;
    double factor, low_freq_factor, high_freq_factor;
    int64_t original_max_position_embeddings;
} RopeScaling;

#define FACTOR(least) .only = "llama3", .min = {CLOSED, least}, .max = {CLOSED, 1e6}

static const Field fields[] = {
    {FIELD(RopeScaling, rope_type), .default_text = "default", .choices = rope_types,
     .help =
         "default scales nothing. llama3 slows the slowest pairs of each head, as in Llama 3.1."},
    {FIELD(RopeScaling, factor), .default_text = "8", FACTOR(1),
     .help = "How many times as slowly they turn."},
    {FIELD(RopeScaling, low_freq_factor), .default_text = "1", FACTOR(1e-6),
     .help = "A pair with fewer turns over the original length is slowed in full."},
    {FIELD(RopeScaling, high_freq_factor), .default_text = "4", FACTOR(1e-6),
     .help = "A pair with more turns than this is not slowed."},
    {FIELD(RopeScaling, original_max_position_embeddings), .default_text = "8192", .only = "llama3",
     .min = {CLOSED, 1}, .max = {CLOSED, 1 << 24}, .help = "The original length."},
};

const Section rope_scaling_section = {"rope_scaling",
                                      "Stretches rotary positions over longer sequences.",
                                      SECTION(RopeScaling, fields)};

/* Families share the memory of their settings, so this section keeps no Origin there. */
static bool read_scaling(void *member, const Field *field, const Item *item, const char *path,
                         Arena *arena, Error *err)
{
    RopeScaling read;
    if (!settings_read(&read, field->section, item, path, arena, err))
        return false;
    *(Llama3Scaling *)member =
        (Llama3Scaling){read.factor, read.low_freq_factor, read.high_freq_factor,
                        read.original_max_position_embeddings};
    return read.rope_type == ROPE_DEFAULT || read.low_freq_factor < read.high_freq_factor ||
           settings_refuse(err, &read.origin, "high_freq_factor",
                           "it must be above low_freq_factor, which is %g", read.low_freq_factor);
}

static Item *write_scaling(const void *member, const Field *field, Arena *arena)
{
    const Llama3Scaling *scaling = member;
    RopeScaling written = {.rope_type = ROPE_LLAMA3,
                           scaling->factor,
                           scaling->low_freq_factor,
                           scaling->high_freq_factor,
                           scaling->original_max_position_embeddings};
    return settings_write(&written, field->section, arena);
}

static json_t *scaling_schema(const Field *field)
{
    return settings_schema(field->section);
}

const FieldType field_rope_scaling = {read_scaling, write_scaling, scaling_schema,
                                      .noun = "section"};

const FixedKey llama_fixed_keys[] = {
    {"hidden_act", "\"silu\""},    {"partial_rotary_factor", "1.0"},
    {"rope_interleaved", "false"}, {"use_mrope", "false"},
    {"is_causal", "true"},         {0},
};

static void move_key(json_t *to, json_t *from, const char *key)
{
    if (json_object_get(from, key))
        json_object_set(to, key, json_object_get(from, key));
    json_object_del(from, key);
}

/* transformers 5 saves rope_theta and rope_scaling together, as rope_parameters. It prefers
 * rope_scaling to those, and a key within either to the same one outside. */
static bool read_rope(json_t *config, Error *err)
{
    const char *key = json_object_size(json_object_get(config, "rope_scaling")) ? "rope_scaling"
                                                                                : "rope_parameters";
    json_auto_t *rope = json_incref(json_object_get(config, key));
    if (!json_is_object(rope))
        return true;
    const char *type =
        json_text_at(rope, json_object_get(rope, "rope_type") ? "rope_type" : "type");
    if (type && !words_include("default llama3", type))
        return refuse(err,
                      "its %s has the type %s, and Lockstep implements only default and llama3",
                      key, word_quoted(type).text);
    json_object_set_new(rope, "rope_type", json_string(type ? type : "default"));
    json_object_del(rope, "type");
    move_key(config, rope, "rope_theta");
    move_key(config, rope, "partial_rotary_factor");
    if (json_object_get(rope, "factor") &&
        !json_object_get(rope, "original_max_position_embeddings"))
        json_object_set(rope, "original_max_position_embeddings",
                        json_object_get(config, "max_position_embeddings"));
    json_object_del(config, "rope_parameters");
    json_object_set(config, "rope_scaling", rope);
    return true;
}

/* Most of Qwen's configs describe a sliding window that no block uses. */
static bool read_windows(json_t *config, Error *err)
{
    const json_t *types = json_object_get(config, "layer_types");
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        if (!type || strcmp(type, "full_attention") != 0)
            return refuse(err,
                          "its layer_types has %s, and Lockstep implements only full_attention",
                          word_quoted(type ? type : "").text);
    }
    int64_t first = json_integer_at(config, "max_window_layers");
    if (!json_array_size(types) && json_is_true(json_object_get(config, "use_sliding_window")) &&
        !json_is_null(json_object_get(config, "sliding_window")) &&
        (first <= 0 || first < json_integer_at(config, "num_hidden_layers")))
        return refuse(
            err, "its use_sliding_window is true, and Lockstep implements only full attention");
    static const char *const keys[] = {"layer_types", "use_sliding_window", "sliding_window",
                                       "max_window_layers"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        json_object_del(config, keys[i]);
    return true;
}

bool llama_config_read(json_t *config, Error *err)
{
    return read_rope(config, err) && read_windows(config, err);
}

/* Under the older keys, which every version of transformers reads. Before 5, it would pass over
 * rope_parameters and use a rope_theta of 10,000. */
void llama_config_write(json_t *config, const Llama3Scaling *scaling)
{
    json_object_set_new(config, "hidden_act", json_string("silu"));
    if (json_is_null(json_object_get(config, "head_dim"))) /* which Qwen2 cannot read */
        json_object_del(config, "head_dim");
    if (scaling->factor > 0)
        json_object_set_new(config, "rope_scaling",
                            json_pack("{s:s, s:f, s:f, s:f, s:I}", "rope_type", "llama3", "factor",
                                      scaling->factor, "low_freq_factor", scaling->low_freq_factor,
                                      "high_freq_factor", scaling->high_freq_factor,
                                      "original_max_position_embeddings",
                                      (json_int_t)scaling->original_max_position_embeddings));
}
