/* A table of numbers and categories. */
#include "data/table/feature_column.h"
#include "data/table/groups.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

typedef struct FeatureTable {
    Arena *arena;
    Texts wanted;           /* with none, all other columns */
    FeatureColumn *columns; /* until they are encoded */
    int column_count;
    Features features; /* of the inputs */
    float *codes;      /* [samples, features] */
} FeatureTable;

static bool add_row(const InputRow *row, void *context, Error *err)
{
    FeatureTable *table = context;
    if (row->index == 0) {
        table->column_count = row->names.count;
        table->columns = ARENA_NEW(table->arena, FeatureColumn, row->names.count);
        const Texts *names = table->wanted.count ? &table->wanted : &row->names;
        for (int i = 0; i < names->count; i++)
            table->columns[i].name = arena_format(table->arena, "%s", names->values[i]);
    }
    for (int i = 0; i < table->column_count; i++)
        if (!feature_column_add(&table->columns[i], &row->cells[i], row->table, err))
            return false;
    return true;
}

/* Each of the columns is the feature of the same index. */
static bool encode(Samples *samples, const DataRequest *request, Error *err)
{
    FeatureTable *table = samples->state;
    int count = table->features.count;
    int64_t width = features_width(table->features);
    if (width > MAX_COLUMNS)
        return refuse(err,
                      "its columns make %" PRId64
                      " inputs, past the limit of %d; list fewer as data.columns.features",
                      width, MAX_COLUMNS);
    table->codes = calloc(samples->count, count * sizeof(float));
    if (!table->codes)
        return fail_memory(err, "no memory for %" PRId64 " rows of %d features", samples->count,
                           count);
    for (int i = 0; i < count; i++) {
        if (!feature_column_encode(table->codes + i, count, &table->columns[i],
                                   &table->features.items[i], samples, err))
            return false;
        const FeatureColumn *column = &table->columns[i];
        if (column->unknown && request->is_unlabelled && request->warnings)
            warnings_add(request->warnings,
                         "in %s, %s is a category that training did not have, and so tells the "
                         "model nothing",
                         counted(column->unknown, "row").text, word_quoted(column->name).text);
        feature_column_free(&table->columns[i]);
    }
    samples->shape = SHAPE(TYPE_F32, width);
    const char *text = encoding_text(table->arena, (Encoding){.inputs = table->features});
    uint64_t seed = XXH3_64bits(text, strlen(text));
    samples->stats.fingerprint =
        XXH3_64bits_withSeed(table->codes, samples->count * count * sizeof(float), seed);
    return true;
}

/* Leaves out the columns that are of no use as features, unless the recipe names them. */
static bool choose_columns(FeatureTable *table, Notes *notes, Error *err)
{
    const char *left_out = NULL;
    int kept = 0;
    for (int i = 0; i < table->column_count; i++) {
        FeatureColumn column = table->columns[i];
        bool is_free_text = feature_column_is_free_text(&column);
        if (is_free_text && table->wanted.count)
            return refuse(err,
                          "%s holds free text or ids, and not numbers or categories; leave it out "
                          "of data.columns.features, or name it as data.columns.text",
                          word_quoted(column.name).text);
        if (table->wanted.count || !(is_free_text || feature_column_is_id(&column))) {
            table->columns[i] = table->columns[kept];
            table->columns[kept++] = column;
        } else {
            ShortText name = word_quoted(column.name);
            left_out = left_out ? arena_format(table->arena, "%s, %s", left_out, name.text)
                                : arena_format(table->arena, "%s", name.text);
        }
    }
    table->features = (Features){kept, ARENA_NEW(table->arena, Feature, kept)};
    if (kept == 0)
        return refuse(err,
                      "its other columns hold only ids or free text: %s; name the input as "
                      "data.columns.text or data.columns.image",
                      left_out);
    if (left_out)
        notes_add(notes, "ignored", "columns of ids or free text: %s", left_out);
    return true;
}

/* Copies of a row, as oversampling makes, must not be on both sides of a split. */
static bool join_equal_rows(Samples *samples, Error *err)
{
    const FeatureTable *table = samples->state;
    uint64_t *keys = calloc(samples->count, sizeof *keys);
    if (!keys)
        return fail_memory(err, "no memory to compare %" PRId64 " rows", samples->count);
    for (int i = 0; i < table->features.count; i++)
        feature_column_hash(keys, &table->columns[i]);
    bool is_joined =
        groups_join(&samples->groups, (Keys){keys, samples->count}, MANY_DISTINCT_ROWS, err);
    free(keys);
    return is_joined;
}

/* From malloc; NULL without memory. */
static uint64_t *row_keys(const Samples *samples)
{
    const FeatureTable *table = samples->state;
    int width = table->features.count;
    uint64_t *keys = calloc(samples->count, sizeof *keys);
    for (int64_t i = 0; keys && i < samples->count; i++)
        keys[i] = XXH3_64bits(table->codes + i * width, width * sizeof(float));
    return keys;
}

/* Where training's own rows often repeat, as with a few categories, equal ones are no copies. */
static bool report_trained_rows(const Samples *samples, const OpenArgs *args, Error *err)
{
    const double mostly_distinct = 0.98;
    const Samples *train = args->train;
    uint64_t *own = row_keys(samples), *other = row_keys(train);
    SharedKeys shared = {0};
    bool is_compared =
        own && other ? keys_find_shared(&shared, (Keys){own, samples->count},
                                        (Keys){other, train->count}, err)
                     : fail_memory(err, "no memory to compare %" PRId64 " rows", train->count);
    free(own);
    free(other);
    ScratchArena arena = {0};
    if ((double)shared.distinct >= mostly_distinct * (double)train->count)
        source_report_leak(&args->request, (Leak){args->split, "row", shared.count, samples->count,
                                                  rows_name_of(&arena, samples, shared.own)});
    else if (samples->stats.fingerprint == train->stats.fingerprint)
        source_warn_of_same_data(args, args->split);
    return is_compared;
}

static bool check_stated_columns(Texts saved, const ColumnSettings *columns, Error *err)
{
    Texts stated = columns->features;
    int found = 0;
    for (int i = 0; i < stated.count; i++)
        for (int j = 0; j < saved.count; j++)
            found += strcasecmp(stated.values[i], saved.values[j]) == 0;
    return !stated.count || (stated.count == saved.count && found >= saved.count) ||
           settings_refuse(err, &columns->origin, "features",
                           "the weights take other columns, %s and %d more; leave this key out, or "
                           "train from the start",
                           word_quoted(saved.values[0]).text, saved.count - 1);
}

static bool open_features(Samples *samples, const OpenArgs *args, Error *err)
{
    FeatureTable *table = samples->state = ARENA_NEW(&samples->arena, FeatureTable, 1);
    table->arena = &samples->arena;
    samples->features = args->train ? args->train->features : args->request.features;
    Encoding saved = {0};
    if (samples->features && !encoding_parse(&saved, table->arena, samples->features, err))
        return false;
    table->features = saved.inputs;
    samples->target_scales = saved.targets;
    for (int i = 0; i < table->features.count; i++)
        ARENA_APPEND(table->arena, table->wanted.values, table->wanted.count,
                     table->features.items[i].column);
    if (!samples->features)
        table->wanted = args->settings->columns.features;
    else if (!check_stated_columns(table->wanted, &args->settings->columns, err))
        return false;
    if (args->train && !samples->features)
        return settings_refuse(err, &args->settings->origin, "columns",
                               "the weights were not trained on a table, so they do not tell how "
                               "to encode one; give their inputs as format: npy");
    if (!rows_read(samples, args, (RowVisitor){table->wanted, add_row, .context = table}, err))
        return false;
    bool is_chosen = samples->features || choose_columns(table, args->request.notes, err);
    if (!is_chosen)
        return rows_fail(samples, err);
    bool joins_rows =
        !args->train && data_holds_out(args->settings) && !args->settings->columns.group;
    if (joins_rows && !join_equal_rows(samples, err))
        return false;
    if (samples->features && !encode(samples, &args->request, err))
        return rows_fail(samples, err);
    return !args->train || !args->train->count || report_trained_rows(samples, args, err);
}

/* A header's case is no part of the result, unless it tells two columns apart. */
static const char *saved_name(const FeatureTable *table, int index)
{
    char *name = arena_format(table->arena, "%s", table->columns[index].name);
    for (int i = 0; i < table->column_count; i++)
        if (i != index && strcasecmp(table->columns[i].name, name) == 0)
            return name;
    for (char *at = name; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return name;
}

static bool fit_columns(Samples *samples, Kept kept, const DataRequest *request, Error *err)
{
    FeatureTable *table = samples->state;
    Notes *notes = request->notes;
    for (int i = 0; i < table->features.count; i++) {
        Feature *feature = &table->features.items[i];
        feature->column = saved_name(table, i);
        if (!feature_column_fit(feature, &table->columns[i], kept, samples, err))
            return false;
        if (feature->categories.count == MAX_CATEGORIES)
            notes_add(notes, "input", "%s keeps its %d most frequent categories",
                      word_quoted(feature->column).text, MAX_CATEGORIES);
    }
    return encode(samples, request, err);
}

/* Starting weights keep their scale if they were trained on the same targets. */
static bool has_target_scales(const Samples *samples)
{
    Features scales = samples->target_scales;
    for (int i = 0; scales.count == samples->value_count && i < scales.count; i++)
        if (strcasecmp(scales.items[i].column, samples->class_names[i]) != 0)
            return false;
    return scales.count == samples->value_count;
}

/* Otherwise a price in the thousands would be out of reach of a model that starts near 0. */
static bool fit_targets(Samples *samples, Kept kept, Error *err)
{
    int width = (int)samples->value_count;
    Feature *scales = ARENA_NEW(&samples->arena, Feature, width);
    samples->target_scales = (Features){width, scales};
    FeatureColumn column = {.cells = calloc(samples->count, sizeof(double))};
    if (!column.cells)
        return fail_memory(err, "no memory for %" PRId64 " targets", samples->count);
    for (int j = 0; j < width; j++) {
        for (int64_t i = 0; i < samples->count; i++)
            column.cells[i] = samples->values[i * width + j];
        scales[j].column = samples->class_names[j];
        feature_column_fit_numbers(&scales[j], &column, kept);
    }
    feature_column_free(&column);
    return true;
}

/* Names the categorical ones, since dates or codes may have become such by mistake. */
static void note_features(Notes *notes, Features features, bool is_inherited)
{
    enum { MOST_NAMED = 12 };
    const char *names = "";
    int categorical = 0;
    for (const Feature *feature = features.items; feature < features.items + features.count;
         feature++)
        if (feature->categories.count && categorical++ < MOST_NAMED)
            names = arena_format(notes->arena, "%s%s %s (%d)", names, *names ? "," : ":",
                                 word_quoted(feature->column).text, feature->categories.count);
    notes_add(notes, "input", "%s%s of numbers, standardised, and %d of categories, one-hot%s%s",
              is_inherited ? "as the weights have them, " : "",
              counted(features.count - categorical, "column").text, categorical, names,
              categorical > MOST_NAMED ? ", ..." : "");
}

static bool fit(Samples *samples, const int32_t *kept, int64_t count, const OpenArgs *args,
                Error *err)
{
    Notes *notes = args->request.notes;
    bool is_inherited = samples->features != NULL;
    if (!is_inherited && !fit_columns(samples, (Kept){kept, count}, &args->request, err))
        return rows_fail(samples, err);
    Features features = ((const FeatureTable *)samples->state)->features;
    if (args->request.targets->label_kind != LABELS_NUMBERS)
        samples->target_scales = (Features){0};
    else if (!args->request.evaluating && !has_target_scales(samples) &&
             !fit_targets(samples, (Kept){kept, count}, err))
        return false;
    samples->features =
        encoding_text(&samples->arena, (Encoding){features, samples->target_scales});

    note_features(notes, features, is_inherited);
    if (samples->target_scales.count)
        notes_add(notes, "input", TARGETS_ARE_STANDARDISED);
    return true;
}

static bool load(void *sample, const Samples *samples, LoadArgs args, Error *err)
{
    (void)err;
    const FeatureTable *table = samples->state;
    const float *codes = table->codes + args.index * table->features.count;
    float *inputs = memset(sample, 0, shape_bytes(samples->shape));
    for (int i = 0; i < table->features.count; i++) {
        const Feature *feature = &table->features.items[i];
        if (isnan(codes[i])) {
            if (feature->marks_missing)
                inputs[1] = 1;
        } else if (feature->categories.count) {
            inputs[(int)codes[i]] = 1;
        } else {
            inputs[0] = codes[i];
        }
        inputs += feature_width(feature);
    }
    return true;
}

static void close_table(void *state)
{
    FeatureTable *table = state;
    for (int i = 0; i < table->column_count; i++)
        feature_column_free(&table->columns[i]);
    free(table->codes);
}

const Source table_features_source = {
    "table",      &array_modality,         .open = open_features, .fit = fit,
    .load = load, .name_of = rows_name_of, .close = close_table,  .has_numeric_targets = true};
