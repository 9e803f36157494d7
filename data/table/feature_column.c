#include "data/table/feature_column.h"

#include "base/config/numeral.h"
#include "data/table/cells.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_WORDS = 1 << 17,
    MAX_WORD_BYTES = 256,
    FEW_SLIPS = 3,   /* different words among numbers, such as "unknown" and "<5" */
    FEW_VALUES = 32, /* so many may be categories whatever they look like: 0, 1, 2 and 3+ */
};

static const uint64_t nan_bits = 0x7FF8000000000000;
/* The category of a missing value. No cell can be this word, as it is missing itself. */
static const char missing_word[] = "?";

static double boxed(int32_t entry)
{
    uint64_t bits = nan_bits | (uint32_t)entry;
    double cell;
    memcpy(&cell, &bits, sizeof cell);
    return cell;
}

/* ABSENT for a missing value. */
static int32_t entry_of(double cell)
{
    uint64_t bits;
    memcpy(&bits, &cell, sizeof bits);
    return (int32_t)(uint32_t)bits;
}

static bool is_word(double cell)
{
    return isnan(cell) && entry_of(cell) != ABSENT;
}

/* "Male" and "male" are one category, but a single letter's case may be meant. */
static bool intern(double *cell, FeatureColumn *column, Bytes text, Error *err)
{
    *cell = boxed(ABSENT);
    column->is_unusable |= text.size > MAX_WORD_BYTES || column->distinct.count == MAX_WORDS;
    if (column->is_unusable)
        return true;
    unsigned char folded[MAX_WORD_BYTES];
    text = text_composed((char *)folded, sizeof folded, text);
    const unsigned char *bytes = text.data;
    for (size_t i = 0; i < text.size; i++)
        folded[i] = text.size > 1 ? ascii_lower((char)bytes[i]) : bytes[i];
    Bytes word = {folded, text.size};
    int64_t entry = string_map_find(&column->distinct, word);
    *cell = boxed((int32_t)(entry == ABSENT ? (int64_t)column->distinct.count : entry));
    return entry != ABSENT || string_map_add(&column->distinct, word, entry_of(*cell), err);
}

/* Also $1,200, 12% and 30 €, without their unit. */
static bool read_number(bool *is_number, double *value, Table *table, Cell cell, Error *err)
{
    static const char *const units[] = {"$", "%", "€", "£", "¥"};
    if (!table_number(is_number, value, table, cell, err))
        return false;
    Bytes text = cell_trimmed(cell);
    char bare[64];
    for (int i = 0; !*is_number && text.size < sizeof bare && i < COUNT_OF(units); i++) {
        const char *first = text.data, *last = first + text.size - 1;
        if (*first != *units[i] && *last != '%' && !(*last & 0x80))
            continue;
        size_t size = strlen(units[i]);
        bool leads = text.size > size && memcmp(first, units[i], size) == 0;
        if (!leads && (text.size <= size || memcmp(last + 1 - size, units[i], size) != 0))
            continue;
        snprintf(bare, sizeof bare, "%.*s", (int)(text.size - size), first + (leads ? size : 0));
        return table_number(is_number, value, table,
                            (Cell){CELL_TEXT, .value = {bare, text.size - size}}, err);
    }
    return true;
}

static bool read_cell(double *value, FeatureColumn *column, Cell cell, Table *table, Error *err)
{
    /* As a category, a dash and a missing value are alike too. */
    bool is_missing =
        cell_is_missing(cell) || (cell.value.size == 1 && *(const char *)cell.value.data == '-');
    if (is_missing || cell.kind != CELL_TEXT) {
        column->is_unusable |= !is_missing;
        *value = boxed(ABSENT);
        return true;
    }
    bool is_number = false;
    if (!is_ascii_letter(*(const char *)cell.value.data) &&
        !read_number(&is_number, value, table, cell, err))
        return fail_within(err, "%s", word_quoted(column->name).text);
    if (!is_number) {
        column->words++;
        return intern(value, column, cell_trimmed(cell), err);
    }
    column->numbers++;
    return fabs(*value) <= FLT_MAX ||
           refuse(err, "%s is %s, which is not finite in float32; correct it, or empty the cell",
                  word_quoted(column->name).text, word_quoted(cell.value.data).text);
}

bool feature_column_add(FeatureColumn *column, const Cell *cell, Table *table, Error *err)
{
    if (!RESERVE(column->cells, column->room, column->count + 1, err))
        return false;
    double *value = &column->cells[column->count++];
    if (!table_plain_number(value, table, cell))
        return read_cell(value, column, *cell, table, err);
    column->numbers++;
    return true;
}

void feature_column_free(FeatureColumn *column)
{
    free(column->cells);
    string_map_free(&column->distinct);
    *column = (FeatureColumn){.name = column->name};
}

bool feature_column_is_free_text(const FeatureColumn *column)
{
    int64_t distinct = (int64_t)column->distinct.count;
    return column->is_unusable || (distinct > FEW_VALUES && 2 * distinct > column->words);
}

/* id, patient_id, "Row ID" and PassengerId, but not COVID or paid. */
static bool is_named_as_id(const char *name)
{
    size_t length = strlen(name);
    if (length == 0 || strcasecmp(name, "index") == 0 ||
        strncasecmp(name, "unnamed", strlen("unnamed")) == 0)
        return true;
    if (length < 2 || strcasecmp(name + length - 2, "id") != 0)
        return false;
    unsigned char before = length > 2 ? name[length - 3] : ' ';
    return !isalpha(before) || (islower(before) && name[length - 2] == 'I');
}

bool feature_column_is_id(const FeatureColumn *column)
{
    if (column->numbers < column->count)
        return column->distinct.count > FEW_VALUES && is_named_as_id(column->name);
    bool rises = column->count > FEW_VALUES;
    for (int64_t i = 0; i < column->count; i++) {
        if (column->cells[i] != floor(column->cells[i]))
            return false;
        rises = rises && (i == 0 || column->cells[i] > column->cells[i - 1]);
    }
    return rises || is_named_as_id(column->name);
}

/* Makes words of its numbers and missing values, until it has more than `most` words. */
static bool make_categorical(FeatureColumn *column, size_t most, Error *err)
{
    for (int64_t i = 0; i < column->count && column->distinct.count <= most; i++) {
        double *cell = &column->cells[i];
        if (is_word(*cell))
            continue;
        ShortText text = isnan(*cell) ? short_text("%s", missing_word) : numeral_text(*cell);
        if (!intern(cell, column, (Bytes){text.text, strlen(text.text)}, err))
            return false;
    }
    return true;
}

static const char *word_text(Arena *arena, const FeatureColumn *column, int32_t entry)
{
    Bytes word = string_map_key(&column->distinct, entry);
    return arena_format(arena, "%.*s", (int)word.size, (const char *)word.data);
}

static int64_t first_word(const FeatureColumn *column)
{
    int64_t index = 0;
    while (index < column->count && !is_word(column->cells[index]))
        index++;
    return index;
}

static bool refuse_word(const FeatureColumn *column, int64_t index, const Samples *samples,
                        Error *err)
{
    ScratchArena arena = {0};
    return refuse(err,
                  "%s: %s is a column of numbers, but here it is %s; correct or empty the cell, or "
                  "leave the column out of data.columns.features",
                  rows_name_of(&arena, samples, index), word_quoted(column->name).text,
                  word_quoted(word_text(&arena, column, entry_of(column->cells[index]))).text);
}

static double kept_cell(const FeatureColumn *column, Kept kept, int64_t i)
{
    return column->cells[kept.indices ? kept.indices[i] : i];
}

void feature_column_fit_numbers(Feature *feature, const FeatureColumn *column, Kept kept)
{
    double sum = 0, squares = 0, least = INFINITY, most = -INFINITY;
    int64_t count = 0;
    for (int64_t i = 0; i < kept.count; i++) {
        double cell = kept_cell(column, kept, i);
        if (isnan(cell))
            continue;
        sum += cell;
        least = cell < least ? cell : least;
        most = cell > most ? cell : most;
        count++;
    }
    feature->mean = count ? sum / (double)count : 0;
    for (int64_t i = 0; i < kept.count; i++) {
        double deviation = kept_cell(column, kept, i) - feature->mean;
        squares += isnan(deviation) ? 0 : deviation * deviation;
    }
    /* A constant column's rounded mean leaves a deviation that is not quite 0. */
    feature->std = least < most && squares > 0 ? sqrt(squares / (double)count) : 1;
    feature->marks_missing = count < kept.count;
}

typedef struct WordCount {
    const char *word;
    int64_t count;
} WordCount;

static int by_word(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

static int by_falling_count(const void *first, const void *second)
{
    int64_t a = ((const WordCount *)first)->count, b = ((const WordCount *)second)->count;
    return a != b ? (a < b) - (a > b) : by_word(first, second);
}

static void fit_categories(Feature *feature, const FeatureColumn *column, Kept kept, Arena *arena)
{
    ScratchArena scratch = {0};
    int32_t distinct = (int32_t)column->distinct.count;
    WordCount *counts = ARENA_NEW(&scratch, WordCount, distinct);
    for (int32_t entry = 0; entry < distinct; entry++)
        counts[entry].word = word_text(&scratch, column, entry);
    for (int64_t i = 0; i < kept.count; i++)
        if (is_word(kept_cell(column, kept, i)))
            counts[entry_of(kept_cell(column, kept, i))].count++;
    qsort(counts, distinct, sizeof *counts, by_falling_count);
    Texts *categories = &feature->categories;
    for (int i = 0; i < smaller(distinct, MAX_CATEGORIES) && counts[i].count; i++)
        ARENA_APPEND(arena, categories->values, categories->count,
                     arena_format(arena, "%s", counts[i].word));
    qsort(categories->values, categories->count, sizeof *categories->values, by_word);
}

bool feature_column_fit(Feature *feature, FeatureColumn *column, Kept kept, Samples *samples,
                        Error *err)
{
    if (column->words == 0) {
        feature_column_fit_numbers(feature, column, kept);
        return true;
    }
    /* A slip among numbers must not make a category of each. */
    int64_t slip = first_word(column);
    bool is_numeric = column->numbers > column->words || column->distinct.count <= FEW_SLIPS;
    if (!make_categorical(column, is_numeric ? FEW_VALUES : MAX_WORDS, err))
        return false;
    if (is_numeric && column->distinct.count > FEW_VALUES)
        return refuse_word(column, slip, samples, err);
    fit_categories(feature, column, kept, &samples->arena);
    return true;
}

static void encode_categories(float *codes, int64_t stride, FeatureColumn *column, Texts categories)
{
    ScratchArena arena = {0};
    float *indices = ARENA_NEW(&arena, float, column->distinct.count);
    for (int32_t entry = 0; entry < (int32_t)column->distinct.count; entry++) {
        const char *word = word_text(&arena, column, entry);
        const char **found =
            bsearch(&word, categories.values, categories.count, sizeof word, by_word);
        indices[entry] = found ? (float)(found - categories.values) : NAN;
    }
    for (int64_t i = 0; i < column->count; i++) {
        codes[i * stride] = is_word(column->cells[i]) ? indices[entry_of(column->cells[i])] : NAN;
        column->unknown += isnan(codes[i * stride]) != 0;
    }
}

bool feature_column_encode(float *codes, int64_t stride, FeatureColumn *column,
                           const Feature *feature, const Samples *samples, Error *err)
{
    if (feature->categories.count && !make_categorical(column, MAX_WORDS, err))
        return false;
    if (column->is_unusable)
        return refuse(
            err,
            "%s: %s holds free text, lists or bytes, and not numbers or categories; check "
            "the column",
            samples->inputs_from.name, word_quoted(column->name).text);
    if (feature->categories.count) {
        encode_categories(codes, stride, column, feature->categories);
        return true;
    }
    if (column->words)
        return refuse_word(column, first_word(column), samples, err);
    for (int64_t i = 0; i < column->count; i++) {
        double standard = (column->cells[i] - feature->mean) / feature->std;
        standard = fabs(standard) > FLT_MAX ? copysign(FLT_MAX, standard) : standard;
        codes[i * stride] = isnan(standard) ? NAN : (float)standard;
    }
    return true;
}

/* Two rounds of multiplying and folding, inline: a library's call costs more than the hash. */
void feature_column_hash(uint64_t *keys, const FeatureColumn *column)
{
    const uint64_t odd = 0x9E3779B97F4A7C15U;
    for (int64_t i = 0; i < column->count; i++) {
        uint64_t key;
        memcpy(&key, &column->cells[i], sizeof key);
        key = (key + keys[i] + 1) * odd;
        key = (key ^ key >> 32) * odd;
        keys[i] = key ^ key >> 29;
    }
}
