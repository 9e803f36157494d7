/* A setting is declared once, in a table beside the code that uses it. Parsing, defaults, range
 * checks, the resolved recipe, the manual and the JSON Schema all walk those tables. */
#pragma once

#include "base/config/document.h"
#include "base/json.h"
#include "base/words.h"

typedef struct Field Field;
typedef struct Section Section;

/* Where a section was stated. It is the first member of every settings struct, so that checks made
 * after parsing can still point at a line. */
typedef struct Origin {
    const Item *item; /* its map; else the nearest item that encloses it */
    const char *path; /* "batch", "model.layers[2].conv"; "" at the top */
    bool stated;      /* whether `item` is the section's own map */
} Origin;

/* An index into the field's `choices`. */
typedef unsigned Choice;

/* Absolute, with ~, ${VAR} and ${VAR:-default} expanded. NULL when not given. In a recipe, $${ is a
 * literal ${, and ${%E9} is a byte of a name that is not UTF-8. */
typedef struct Path {
    const char *text;
} Path;

/* `3` or `[3, 5]`. */
typedef struct Pair {
    int64_t height;
    int64_t width;
} Pair;

/* `0.5` or `[0.5, 0.4]`. The field's `word` gives a count of SETTING_KEYWORD. */
typedef struct Numbers {
    int count;
    double *values;
} Numbers;

/* `a` or `[a, b]`. */
typedef struct Texts {
    int count;
    const char **values;
} Texts;

typedef enum Unit {
    UNIT_NONE,
    UNIT_STEPS,
    UNIT_EPOCHS,
    UNIT_SAMPLES,
    UNIT_TOKENS,
    UNIT_PERCENT
} Unit;

/* "5 epochs", "1 epoch", "500 steps", "5%". Steps, samples and tokens are whole. A bare number is
 * refused as ambiguous, unless it is 0. The field's `word`, or no value, gives UNIT_NONE. */
typedef struct Duration {
    double amount;
    Unit unit;
} Duration;

typedef struct Durations {
    int count;
    Duration *values;
} Durations;

/* `auto` (count is SETTING_AUTO), a count (ordinals is NULL) or a list such as `[0, 2]`. */
typedef struct Ordinals {
    int64_t count;
    int64_t *ordinals;
} Ordinals;

/* `relu` or `conv: {channels: 8}`: one of the field's `variants`, by name, with its settings. */
typedef struct Variant {
    const Section *section;
    void *settings;
} Variant;

typedef struct Variants {
    int count;
    Variant *values;
} Variants;

/* What an int64_t or a double holds when the recipe gives the field's `word`, such as `auto`. */
enum { SETTING_KEYWORD = -1 };
#define SETTING_AUTO SETTING_KEYWORD
#define SETTING_NEVER SETTING_KEYWORD
#define SETTING_BALANCED SETTING_KEYWORD

typedef struct FieldType {
    /* `item` is never null. `path` names it in errors: see item_refuse. */
    bool (*read)(void *member, const Field *field, const Item *item, const char *path, Arena *arena,
                 Error *err);
    /* NULL leaves the key out. */
    Item *(*write)(const void *member, const Field *field, Arena *arena);
    json_t *(*schema)(const Field *field);
    const char *noun;                /* for the manual: "whole number" */
    const struct FieldType *element; /* of a LIST_FIELD_TYPE */
    size_t element_size;
} FieldType;

extern const FieldType field_integer, field_number, field_boolean, field_choice, field_path,
    field_pair, field_numbers, field_text, field_texts, field_duration, field_durations,
    field_ordinals, field_variants, field_section;

/* Of a member such as int64_t depths[4]: a list of exactly that length. */
extern const FieldType field_integer_array;

typedef struct Bound {
    enum { UNBOUNDED, CLOSED, OPEN } kind;
    double value;
} Bound;

struct Field {
    const char *key;
    size_t offset;
    size_t size;
    const FieldType *type;
    const char *help;     /* whole sentences */
    const char *known_as; /* by other trainers, to suggest this key for: "epochs max_steps" */

    /* YAML. With neither this nor `required`, a key that is not given leaves its member zeroed, and
     * a zeroed member is not written. A section that is not given takes its own defaults, and
     * misses its required keys only if it is required itself. */
    const char *default_text;
    bool required;
    /* Whether a run may resume with another value: it changes no weight, or only says where to find
     * something that is checked by its content. */
    bool result_neutral;
    const char *neutral_unless; /* optional: a key of the section with which that is not so */

    Bound min; /* of each number in the value */
    Bound max;
    const char *word;               /* accepted in place of a value: "auto", "off", "never" */
    const char *const *choices;     /* ends with NULL */
    const Section *section;         /* of a nested struct */
    const Section *const *variants; /* ends with NULL */

    /* The choices of the section's first field under which this key applies: "sgd lars". Under
     * others it is not read, required or written, and stating it is an error, unless the choice was
     * made in a later layer than the key. Fields with disjoint choices may have the same key. */
    const char *only;
};

struct Section {
    const char *name;
    const char *help;
    size_t size; /* of the struct, which starts with an Origin */
    const Field *fields;
    int field_count;
    /* The key that a value other than a map stands for: `dropout: 0.5`, `residual: [...]`. */
    const char *shorthand;
    /* Optional. Refines `only` by the fields before this one: gives what the field would need in
     * order to apply, or NULL if it does. */
    const char *(*unmet_need)(const void *settings, const Field *field);
    /* Optional. Given what `map` states, the keys of nested sections that are not worth suggesting,
     * between spaces: "data.mask_rate". */
    const char *(*unsuited_keys)(Arena *arena, const Item *map);
};

// clang-format off
#define FIELD_OF(Struct, member, field_type)              \
    .key = #member, .offset = offsetof(Struct, member), \
    .size = sizeof(((Struct *)0)->member), .type = (field_type)

#define FIELD(Struct, member) FIELD_OF(Struct, member, _Generic(((Struct *)0)->member, \
    int64_t: &field_integer, double: &field_number, bool: &field_boolean,              \
    Choice: &field_choice, Path: &field_path, Pair: &field_pair,                       \
    Numbers: &field_numbers, Texts: &field_texts, Duration: &field_duration,                   \
    Durations: &field_durations,                                                               \
    Ordinals: &field_ordinals, Variants: &field_variants, default: &field_section))

#define SECTION(Struct, table) \
    .size = sizeof(Struct), .fields = (table), .field_count = COUNT_OF(table)
// clang-format on

/* Fills `settings` from a map. A null value means that the key was not given. */
bool settings_read(void *settings, const Section *section, const Item *item, const char *path,
                   Arena *arena, Error *err);

/* Reads just what decides which keys apply, from a map that may have faults or be NULL. Gives NULL
 * if nothing decides that, or it cannot be read. */
const void *settings_read_choices(Arena *arena, const Section *section, const Item *map);

/* Every value as the struct holds it now, so that reading the result gives the same struct. */
Item *settings_write(const void *settings, const Section *section, Arena *arena);

/* The JSON Schema of a section's keys, none of them required. It refers to a variant's settings as
 * "#/$defs/NAME". The caller owns it. */
json_t *settings_schema(const Section *section);

/* NULL when the section has no such key. */
const Field *section_find(const Section *section, const char *key);

/* The field that the key is under this choice of the section's first field, or NULL. */
const Field *section_find_for(const Section *section, const char *key, const char *choice);

/* Whether the field's `only` admits this choice of its section's first field. */
bool field_applies(const Field *field, const char *choice);

/* `map` is the field's section as settings_write gives it, or NULL. */
bool field_is_result_neutral(const Field *field, const Item *map);

/* The choices under which the section has the key: "sgd or lars". */
const char *section_choices_text(Arena *arena, const Section *section, const char *key);

/* The names of the field's `variants`; the list ends with NULL. */
const char *const *field_variant_names(Arena *arena, const Field *field);

/* "at least 0 and below 1"; empty when there is no bound. */
ShortText field_range(const Field *field);

bool settings_given(const Origin *origin, const char *key);

/* Puts "cnn.yaml:21:10: batch.micro: " before the message. With a NULL key, or one that was not
 * given, the place is the section's. */
void settings_locate(Error *err, const Origin *origin, const char *key);

#define settings_fail(err, origin, key) (settings_locate(err, origin, key), false)
#define settings_refuse(err, origin, key, ...) \
    (error_set(err, ERROR_INPUT, __VA_ARGS__), settings_locate(err, origin, key), false)
