#include "data/table/class_names.h"

#include "base/config/numeral.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct NamedClass {
    const char *name;
    int32_t class;
} NamedClass;

bool labels_are_numbers(Texts labels, bool *are_whole)
{
    bool whole = true;
    for (int i = 0; i < labels.count; i++) {
        Numeral number;
        if (!numeral_parse(&number, labels.values[i]))
            return false;
        whole &= number.exact;
    }
    if (are_whole)
        *are_whole = whole;
    return true;
}

/* A single letter's case is meant, as in a set of handwritten characters. */
static int compare_ignoring_case(const char *a, const char *b)
{
    int order = strcasecmp(a, b);
    return order || strlen(a) > 1 ? order : strcmp(a, b);
}

static int by_name(const void *first, const void *second)
{
    return compare_ignoring_case(((const NamedClass *)first)->name,
                                 ((const NamedClass *)second)->name);
}

/* As scikit-learn and the folders of images order them. */
static int by_bytes(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

static int by_number(const void *first, const void *second)
{
    Numeral a, b;
    numeral_parse(&a, *(const char *const *)first);
    numeral_parse(&b, *(const char *const *)second);
    return a.value != b.value ? (a.value > b.value) - (a.value < b.value) : by_bytes(first, second);
}

ClassNames class_names_of(const char *const *names, int64_t count, Arena *arena)
{
    ClassNames classes = {count, names, NULL};
    if (!names)
        return classes;
    classes.sorted = ARENA_NEW(arena, NamedClass, count);
    for (int32_t c = 0; c < count; c++)
        classes.sorted[c] = (NamedClass){names[c], c};
    qsort(classes.sorted, count, sizeof *classes.sorted, by_name);
    return classes;
}

/* pandas writes 1.0 for 1 in a column that has an empty cell. 038 is a code, and not 38. */
static ShortText whole_number_text(const char *label)
{
    Numeral number;
    bool is_whole = strchr(label, '.') && numeral_parse(&number, label) && number.exact;
    return is_whole ? short_text("%" PRId64, number.integer) : short_text("%s", label);
}

static bool check_cases(const ClassNames *classes, Error *err)
{
    for (int64_t i = 1; i < classes->count; i++) {
        const char *a = classes->sorted[i - 1].name, *b = classes->sorted[i].name;
        if (compare_ignoring_case(a, b) == 0)
            return refuse(err,
                          "the labels %s and %s differ only in case; spell them alike, or if they "
                          "are two classes, rename one",
                          word_quoted(a).text, word_quoted(b).text);
    }
    return true;
}

bool class_names_collect(ClassNames *classes, Texts labels, Arena *arena, Error *err)
{
    bool are_whole = false;
    bool are_numbers = labels_are_numbers(labels, &are_whole);
    const char **names = ARENA_NEW(arena, const char *, labels.count + 1);
    for (int i = 0; i < labels.count; i++)
        names[i] = arena_format(
            arena, "%s", are_whole ? whole_number_text(labels.values[i]).text : labels.values[i]);
    qsort(names, labels.count, sizeof *names, are_numbers ? by_number : by_bytes);
    int count = 0;
    for (int i = 0; i < labels.count; i++)
        if (count == 0 || strcmp(names[count - 1], names[i]) != 0)
            names[count++] = names[i];
    names[count] = NULL;

    bool count_from_zero = count > 0;
    for (int i = 0; count_from_zero && i < count; i++)
        count_from_zero = strcmp(names[i], short_text("%d", i).text) == 0;
    *classes = class_names_of(count_from_zero ? NULL : names, count, arena);
    return count_from_zero || check_cases(classes, err);
}

static int32_t find_name(const ClassNames *classes, const char *name)
{
    const NamedClass *found =
        bsearch(&(NamedClass){name, 0}, classes->sorted, classes->count, sizeof *found, by_name);
    if (!found)
        return -1;
    /* Names that a file declares may differ in case alone. */
    for (int32_t c = 0; strcmp(found->name, name) != 0 && c < classes->count; c++)
        if (strcmp(classes->names[c], name) == 0)
            return c;
    return found->class;
}

bool class_names_find(int32_t *class, const ClassNames *classes, const char *label, Error *err)
{
    if (!classes->names) {
        Numeral number;
        bool is_known = numeral_parse(&number, label) && number.exact && number.integer >= 0 &&
                        number.integer < classes->count;
        *class = is_known ? (int32_t)number.integer : -1;
        return is_known || refuse(err,
                                  "the label %s is none of the training set's, which are 0 to "
                                  "%" PRId64 "; correct it, or empty the cell to skip the row",
                                  word_quoted(label).text, classes->count - 1);
    }
    *class = find_name(classes, label);
    if (*class < 0)
        *class = find_name(classes, whole_number_text(label).text);
    if (*class >= 0)
        return true;
    error_set(err, ERROR_INPUT, "the training set has no class %s", word_quoted(label).text);
    const char *nearest = nearest_word(label, classes->names);
    if (nearest)
        error_append(err, "the nearest is %s", word_quoted(nearest).text);
    return fail_remedy(err, "correct it, or empty the cell to skip the row");
}
