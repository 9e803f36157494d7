/* From the labels as the rows spell them to classes, once the whole split has been read. */
#include "base/config/numeral.h"
#include "data/table/cells.h"
#include "data/table/class_names.h"
#include "data/table/labels.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The names in one cell: "a|b", "1, 2", "['a', 'b']". */
static Texts split_names_at(Arena *arena, const char *spelling, const char *separator)
{
    char *text = arena_format(arena, "%s", spelling);
    size_t size = strlen(text);
    bool is_bracketed = size >= 2 && text[0] == '[' && text[size - 1] == ']';
    if (is_bracketed) {
        text[size - 1] = 0;
        text++;
    }
    Texts names = {0};
    char *rest;
    for (char *item = strtok_r(text, separator, &rest); item;
         item = strtok_r(NULL, separator, &rest)) {
        Bytes name = cell_trimmed((Cell){CELL_TEXT, .value = {item, strlen(item)}});
        const char *first = name.data;
        if (is_bracketed && name.size >= 2 && strchr("'\"", *first) &&
            first[name.size - 1] == *first)
            name = (Bytes){first + 1, name.size - 2};
        if (name.size)
            ARENA_APPEND(arena, names.values, names.count,
                         arena_format(arena, "%.*s", (int)name.size, (const char *)name.data));
    }
    return names;
}

/* The first of these that any cell has, so that a name may hold the later ones. */
static const char *find_separator(Texts spellings, bool admits_spaces)
{
    static const char *const separators[] = {LIST_SEPARATOR, "|", ";", ",", " "};
    for (int s = 0; s < COUNT_OF(separators) - !admits_spaces; s++)
        for (int i = 0; i < spellings.count; i++)
            if (strstr(spellings.values[i], separators[s]))
                return separators[s];
    return LIST_SEPARATOR;
}

/* Puts the first row that has this spelling before the message. */
static bool fail_at_spelling(const LabelReader *reader, int32_t entry, Error *err)
{
    ScratchArena arena = {0};
    int64_t index = 0;
    while (reader->samples->labels[index] != entry)
        index++;
    return fail_within(err, "%s", rows_name_of(&arena, reader->samples, index));
}

/* With columns given by number, a header is read as a row, and its label is then the only one. */
static bool check_first_row(const LabelReader *reader, Texts spellings, Error *err)
{
    const DataSettings *settings = reader->args->settings;
    const Samples *samples = reader->samples;
    bool may_be_header = spellings.count > 0 && settings->header == HEADER_AUTO &&
                         labels_are_numbers(settings->columns.label, NULL) &&
                         isalpha((unsigned char)*spellings.values[0]) &&
                         samples->count > 2 * (int64_t)spellings.count;
    for (int64_t i = 1; may_be_header && i < samples->count; i++)
        may_be_header = samples->labels[i] != 0;
    if (!may_be_header)
        return true;
    error_set(err, ERROR_INPUT,
              "no other row has the label %s, so this may be a header; set data.header to present "
              "or absent",
              word_quoted(spellings.values[0]).text);
    return fail_at_spelling(reader, 0, err);
}

/* Such as 12,34 and $1,200 too, whose value only their table knows. */
static int count_amounts(Texts spellings)
{
    int count = 0;
    for (int i = 0; i < spellings.count; i++) {
        const char *text = spellings.values[i];
        count += strpbrk(text, ".,") && text[strspn(text, "0123456789.,+-$% ")] == 0;
    }
    return count;
}

/* The recipe names no task, and these labels would make strange classes. */
static bool check_inferred_task(const LabelReader *reader, Texts spellings, Error *err)
{
    enum { FEW_CLASSES = 20 };
    bool are_whole;
    if (labels_are_numbers(spellings, &are_whole) && spellings.count > 2) {
        Numeral number = {0};
        double largest = 0;
        for (int i = 0; i < spellings.count; i++)
            largest = fmax(largest, numeral_parse(&number, spellings.values[i]) ? number.value : 0);
        bool are_indices =
            are_whole && (spellings.count <= FEW_CLASSES || largest <= spellings.count);
        return are_indices || refuse(err,
                                     "its labels are %d different numbers, such as %s; set task: "
                                     "regression to predict them, or task: classification if they "
                                     "are classes",
                                     spellings.count, spellings.values[spellings.count - 1]);
    }
    ScratchArena arena = {0};
    const char *separator = find_separator(spellings, false);
    for (int32_t i = 0; i < spellings.count; i++) {
        Texts names = split_names_at(&arena, spellings.values[i], separator);
        bool lists_classes = names.count > 1;
        for (int j = 0; lists_classes && *spellings.values[i] != '[' && j < names.count; j++)
            lists_classes =
                string_map_find(&reader->spellings,
                                (Bytes){names.values[j], strlen(names.values[j])}) != ABSENT;
        if (lists_classes) {
            error_set(err, ERROR_INPUT,
                      "the label %s looks like a list of classes; set task: multilabel, or task: "
                      "classification if it is one class",
                      word_quoted(spellings.values[i]).text);
            return fail_at_spelling(reader, i, err);
        }
    }
    bool are_many = 2 * count_amounts(spellings) > spellings.count ||
                    2 * (int64_t)spellings.count > reader->samples->count;
    if (are_many && spellings.count > FEW_CLASSES)
        return refuse(
            err,
            "its %s have %d different labels, such as %s; set task: regression if they are "
            "numbers to predict, or task: classification if they are classes",
            counted(reader->samples->count, "row").text, spellings.count,
            word_quoted(spellings.values[0]).text);
    return true;
}

/* Beside EU and AS, NA is a place. */
static bool check_na(const LabelReader *reader, Texts spellings, Error *err)
{
    for (int i = 0; reader->skipped_na && i < spellings.count; i++) {
        const unsigned char *name = (const unsigned char *)spellings.values[i];
        if (isupper(name[0]) && isupper(name[1]) && !name[2])
            return refuse(err,
                          "beside %s, the label NA may be a class or a missing label; rename it, "
                          "or empty those cells",
                          name);
    }
    return true;
}

/* Those of the training set; or, if this is it, those that it declares or else names. */
static bool find_classes(ClassNames *classes, const LabelReader *reader, Texts names, Error *err)
{
    const Samples *train = reader->args->train;
    Samples *samples = reader->samples;
    if (train) {
        /* A stand-in for the training set may know only the model's outputs. */
        int64_t count = train->classes ? train->classes : reader->args->request.evaluating->outputs;
        *classes = class_names_of(train->class_names, count, &samples->arena);
    } else if (reader->declared.count) {
        *classes = class_names_of(reader->declared.values, reader->declared.count, &samples->arena);
    } else if (!class_names_collect(classes, names, &samples->arena, err)) {
        return false;
    }
    samples->classes = classes->count;
    samples->class_names = classes->names;
    if (classes->count == 0 || classes->count > MAX_LABEL + 1)
        return refuse(err,
                      "its labels name %" PRId64 " classes, and there must be 1 to %d; check "
                      "data.columns.label",
                      classes->count, MAX_LABEL + 1);
    return true;
}

static bool finish_classes(LabelReader *reader, Texts spellings, Arena *arena, Error *err)
{
    const OpenArgs *args = reader->args;
    bool is_guessed = args->request.task_is_inferred && !args->train && !reader->declared.count;
    if (is_guessed && !check_inferred_task(reader, spellings, err))
        return false;
    ClassNames classes;
    if (!find_classes(&classes, reader, spellings, err))
        return false;
    int32_t *numbers = ARENA_NEW(arena, int32_t, spellings.count);
    for (int32_t i = 0; i < spellings.count; i++)
        if (!class_names_find(&numbers[i], &classes, spellings.values[i], err))
            return fail_at_spelling(reader, i, err);
    Samples *samples = reader->samples;
    for (int64_t i = 0; i < samples->count; i++)
        samples->labels[i] = numbers[samples->labels[i]];
    return true;
}

static bool mark_classes(float *flags, const ClassNames *classes, Texts names, Error *err)
{
    for (int i = 0; i < names.count; i++) {
        int32_t class;
        if (!class_names_find(&class, classes, names.values[i], err))
            return false;
        if (flags[class] != 0 && !classes->names && classes->count <= 2)
            return refuse(err,
                          "the label lists the class %d twice; if these are flags of 0 and 1, "
                          "give each class a column, or list the classes that apply",
                          class);
        flags[class] = 1;
    }
    return true;
}

/* Spaces divide names only where a name that they would give also stands alone, which "Finding" of
 * "No Finding" does not. */
static bool lists_by_spaces(const LabelReader *reader, Texts spellings, Arena *arena)
{
    for (int i = 0; i < spellings.count; i++) {
        Texts words = split_names_at(arena, spellings.values[i], " ");
        for (int j = 0; words.count > 1 && j < words.count; j++)
            if (string_map_find(&reader->spellings,
                                (Bytes){words.values[j], strlen(words.values[j])}) != ABSENT)
                return true;
    }
    return false;
}

static bool finish_sets(LabelReader *reader, Texts spellings, Arena *arena, Error *err)
{
    const Samples *train = reader->args->train;
    const char *separator =
        find_separator(spellings, train || lists_by_spaces(reader, spellings, arena));
    ClassNames known =
        train ? class_names_of(train->class_names, train->classes, arena) : (ClassNames){0};
    Texts *sets = ARENA_NEW(arena, Texts, spellings.count);
    Texts names = {0};
    for (int i = 0; i < spellings.count; i++) {
        /* Another file may have only single classes, and so no sign of the separator. */
        bool is_one = known.names &&
                      class_names_find(&(int32_t){0}, &known, spellings.values[i], &(Error){0});
        sets[i] = is_one ? (Texts){1, &spellings.values[i]}
                         : split_names_at(arena, spellings.values[i], separator);
        for (int j = 0; j < sets[i].count; j++)
            ARENA_APPEND(arena, names.values, names.count, sets[i].values[j]);
    }
    ClassNames classes;
    if (!find_classes(&classes, reader, names, err))
        return false;
    Samples *samples = reader->samples;
    samples->value_count = classes.count;
    samples->values = calloc(samples->count, classes.count * sizeof(float));
    if (!samples->values)
        return fail_memory(err, "no memory for %" PRId64 " classes of %" PRId64 " rows",
                           classes.count, samples->count);
    for (int64_t i = 0; i < samples->count; i++) {
        int32_t entry = samples->labels[i];
        if (!mark_classes(samples->values + i * classes.count, &classes, sets[entry], err))
            return fail_at_spelling(reader, entry, err);
    }
    memset(samples->labels, 0, samples->count * sizeof *samples->labels);
    return true;
}

bool labels_finish(LabelReader *reader, Error *err)
{
    Samples *samples = reader->samples;
    const Samples *train = reader->args->train;
    if (reader->args->request.is_unlabelled || reader->kind == LABELS_NONE)
        return true;
    if (samples->values) {
        samples->class_names = train ? train->class_names : reader->declared.values;
        samples->classes = reader->kind == LABELS_SET ? samples->value_count : 0;
        return true;
    }
    ScratchArena arena = {0};
    Texts spellings = {0};
    for (size_t i = 0; i < reader->spellings.count; i++) {
        Bytes word = string_map_key(&reader->spellings, i);
        ARENA_APPEND(&arena, spellings.values, spellings.count,
                     arena_format(&arena, "%.*s", (int)word.size, (const char *)word.data));
    }
    if (!check_first_row(reader, spellings, err) || !check_na(reader, spellings, err))
        return false;
    if (reader->kind == LABELS_SET)
        return finish_sets(reader, spellings, &arena, err);
    return finish_classes(reader, spellings, &arena, err);
}
