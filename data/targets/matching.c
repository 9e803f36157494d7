/* Matches a split's classes to those of pretrained weights. The weights keep all of their outputs,
 * so a sample counts as wrong if they prefer a class that the split lacks. */
#include "base/config/numeral.h"
#include "base/json.h"
#include "data/dataset_private.h"
#include "data/table/class_names.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct Matching {
    Samples *samples;
    const EvalRequest *weights;
    int64_t count;    /* of the samples' classes */
    int32_t *outputs; /* for each of them */
} Matching;

/* Gives the first class that the weights do not name exactly once, or -1. */
static int64_t match_by_name(const Matching *matching, Arena *arena)
{
    const EvalRequest *weights = matching->weights;
    ClassNames known = class_names_of(weights->class_names, weights->classes, arena);
    json_auto_t *uses = json_object();
    for (int64_t c = 0; c < weights->classes; c++) {
        const char *name = weights->class_names[c];
        json_object_set_new(uses, name, json_integer(json_integer_at(uses, name) + 1));
    }
    for (int64_t c = 0; c < matching->count; c++) {
        const char *name = matching->samples->class_names ? matching->samples->class_names[c]
                                                          : arena_format(arena, "%" PRId64, c);
        int32_t *output = &matching->outputs[c];
        if (!class_names_find(output, &known, name, &(Error){0}) ||
            json_integer_at(uses, weights->class_names[*output]) > 1)
            return c;
    }
    return -1;
}

/* Whether every class is a number, and that of an output. */
static bool match_by_number(const Matching *matching)
{
    const char *const *names = matching->samples->class_names;
    for (int64_t c = 0; c < matching->count; c++) {
        Numeral number = {.exact = true, .integer = c};
        if (names && !numeral_parse(&number, names[c]))
            return false;
        if (!number.exact || number.integer < 0 || number.integer >= matching->weights->outputs)
            return false;
        matching->outputs[c] = (int32_t)number.integer;
    }
    return true;
}

static bool refuse_class(const Matching *matching, int64_t class, Error *err)
{
    const Samples *samples = matching->samples;
    const EvalRequest *weights = matching->weights;
    ShortText number = short_text("%" PRId64, class);
    const char *name = samples->class_names ? samples->class_names[class] : number.text;
    const char *nearest = nearest_word(name, weights->class_names);
    if (words_find(weights->class_names, name) >= 0)
        error_set(err, ERROR_INPUT,
                  "model.weights have two classes named %s; give the data's "
                  "classes their numbers as names",
                  word_quoted(name).text);
    else
        error_set(err, ERROR_INPUT,
                  "model.weights have no class %s, and theirs are such as %s; rename the data's "
                  "classes, or train a head for them with `lockstep run`",
                  word_quoted(name).text,
                  word_quoted(nearest ? nearest : *weights->class_names).text);
    return file_ref_fail(err, samples->labels_from);
}

/* Sets `outputs`, and gives the samples the names that the outputs then have. */
static bool find_outputs(const Matching *matching, Notes *notes, Arena *arena, Error *err)
{
    Samples *samples = matching->samples;
    const EvalRequest *weights = matching->weights;
    int64_t unknown = weights->class_names ? match_by_name(matching, arena) : 0;
    if (unknown < 0 || match_by_number(matching)) {
        if (unknown >= 0 && weights->class_names)
            notes_add(notes, "classes", "the labels are taken as the weights' numbers, so %d is %s",
                      matching->outputs[0],
                      word_quoted(weights->class_names[matching->outputs[0]]).text);
        samples->class_names = weights->class_names;
        return true;
    }
    if (weights->class_names)
        return refuse_class(matching, samples->class_names ? unknown : matching->count - 1, err);
    if (matching->count != weights->outputs)
        return file_ref_refuse(
            err, samples->labels_from,
            "it has %s, and model.weights have %s without names; name each class "
            "by its output's number, or train a head for them with `lockstep run`",
            counted(matching->count, "class").text, counted(weights->outputs, "output").text);
    for (int32_t c = 0; c < matching->count; c++)
        matching->outputs[c] = c;
    return true;
}

static bool check_distinct(const Matching *matching, const char *const *names, Arena *arena,
                           Error *err)
{
    const char **takers = ARENA_NEW(arena, const char *, matching->weights->outputs);
    for (int64_t c = 0; names && c < matching->count; c++) {
        const char **taker = &takers[matching->outputs[c]];
        if (*taker)
            return file_ref_refuse(err, matching->samples->labels_from,
                                   "%s and %s are one class of model.weights; join them",
                                   word_quoted(*taker).text, word_quoted(names[c]).text);
        *taker = names[c];
    }
    return true;
}

/* A class that the samples lack is absent from each. */
static bool move_columns(const Matching *matching, Error *err)
{
    Samples *samples = matching->samples;
    int64_t width = matching->weights->outputs;
    float *values = calloc(samples->count, width * sizeof *values);
    if (!values)
        return fail_memory(err, "no memory for %" PRId64 " classes of %" PRId64 " samples", width,
                           samples->count);
    for (int64_t i = 0; i < samples->count; i++)
        for (int64_t c = 0; c < matching->count; c++)
            values[i * width + matching->outputs[c]] = samples->values[i * matching->count + c];
    free(samples->values);
    samples->values = values;
    return true;
}

static void move_labels(const Matching *matching)
{
    Samples *samples = matching->samples;
    samples->label_limit = 0;
    for (int64_t i = 0; i < samples->count; i++) {
        if (samples->labels[i] != NO_TARGET)
            samples->labels[i] = matching->outputs[samples->labels[i]];
        samples->label_limit = larger(samples->label_limit, samples->labels[i] + 1);
    }
}

bool samples_match_classes(Samples *samples, const DataRequest *request, Error *err)
{
    const EvalRequest *weights = request->evaluating;
    LabelKind kind = request->targets->label_kind;
    if (kind == LABELS_NONE || kind == LABELS_NUMBERS || !weights->outputs)
        return true;
    ScratchArena arena = {0};
    int64_t count = samples->classes ? samples->classes : samples->label_limit;
    const Matching matching = {samples, weights, count, ARENA_NEW(&arena, int32_t, count)};
    const char *const *names = samples->class_names;
    if (!find_outputs(&matching, request->notes, &arena, err) ||
        !check_distinct(&matching, names, &arena, err))
        return false;
    if (count < weights->outputs)
        notes_add(request->notes, "classes", "the data has %" PRId64 " of the weights' %" PRId64,
                  count, weights->outputs);
    samples->classes = weights->outputs;
    if (kind == LABELS_SET)
        samples->value_count = weights->outputs;
    if (samples->values)
        return move_columns(&matching, err);
    move_labels(&matching);
    return true;
}
