#include "model/io/transfer_head.h"

#include "base/columns.h"

#include <inttypes.h>
#include <stdlib.h>

/* For each of the model's outputs, the stored row of the class with its name. NULL if a name is
 * missing there, or ambiguous. */
static const int64_t *match_rows(Transfer *transfer, int64_t stored_rows)
{
    enum { AMBIGUOUS = -1 };
    Arena *arena = &transfer->arena;
    const Signature *now = &transfer->model->signature;
    if (now->class_count != now->outputs)
        return NULL;
    json_t *by_name = json_object();
    for (int64_t row = 0; row < stored_rows; row++) {
        const char *name = class_name(arena, &transfer->pretrained.signature, row);
        json_object_set_new(by_name, name,
                            json_integer(json_object_get(by_name, name) ? AMBIGUOUS : row));
    }
    int64_t *rows = ARENA_NEW(arena, int64_t, now->outputs);
    bool matched = true;
    for (int64_t c = 0; matched && c < now->outputs; c++) {
        const json_t *row = json_object_get(by_name, class_name(arena, now, c));
        rows[c] = row ? json_integer_value(row) : AMBIGUOUS;
        matched = rows[c] != AMBIGUOUS;
    }
    json_decref(by_name);
    return matched ? rows : NULL;
}

static bool read_rows(Snapshot *snapshot, Transfer *transfer, const Weight *weight,
                      const int64_t *rows, int64_t stored_rows, Error *err)
{
    Shape shape = weight->shape;
    int64_t length = shape_elements(shape) / shape.dims[0];
    shape.dims[0] = stored_rows;
    float *all = malloc(shape_bytes(shape));
    if (!all)
        return fail_memory(err, "no memory to read %s", weight->name);
    const char *name = naming_apply(transfer->naming, weight);
    bool read = safetensors_read(all, &transfer->stored, name, shape, err);
    float *values = snapshot_values(snapshot, weight);
    for (int64_t c = 0; read && c < weight->shape.dims[0]; c++)
        memcpy(values + c * length, all + rows[c] * length, length * sizeof *all);
    free(all);
    return read;
}

static bool take_rows(Snapshot *snapshot, Transfer *transfer, const int64_t *rows,
                      int64_t stored_rows, Error *err)
{
    const Model *model = transfer->model;
    const Weight *head = &model->weights[model->head.first];
    for (int i = 0; i < model->head.count; i++)
        if (!read_rows(snapshot, transfer, &head[i], rows, stored_rows, err))
            return false;
    notes_add(transfer->notes, "head",
              "%s has the rows of the weights' classes that are named as the data's are",
              head->name);
    return true;
}

/* How the classes of the weights differ from the data's, where both are known; or NULL. */
static const char *class_difference(Transfer *transfer)
{
    const Signature *before = &transfer->pretrained.signature;
    const Signature *now = &transfer->model->signature;
    if (before->class_names && !now->class_count)
        return "the weights tell classes apart, and the data has numbers to predict";
    int64_t c = signature_first_other_class(before, now);
    if (c < 0)
        return NULL;
    Arena *arena = &transfer->arena;
    return arena_format(arena, "class %" PRId64 " was %s and is now %s", c,
                        word_quoted(class_name(arena, before, c)).text,
                        word_quoted(class_name(arena, now, c)).text);
}

/* Says what is in doubt about outputs that are kept as they are stored. */
static void remark_on_kept_head(Transfer *transfer)
{
    const Signature *before = &transfer->pretrained.signature;
    const Signature *now = &transfer->model->signature;
    const char *difference = class_difference(transfer);
    if (difference && (!before->outputs || before->outputs == now->outputs))
        warnings_add(transfer->warnings,
                     "the outputs of model.weights are kept, though %s; to start a layer anew, end "
                     "the model with a linear one that follows other weights",
                     difference);
    else if (!before->class_names != !now->class_names)
        notes_add(transfer->notes, "head",
                  "kept, and its outputs are taken to be the data's classes in order, as %s not "
                  "name them",
                  now->class_names ? "the weights do" : "the data does");
}

/* The linear layer is the model's last weight, and its rows are the outputs. */
static bool has_a_row_for_each_output(const Model *model)
{
    const Weight *matrix = &model->weights[model->head.first];
    return matrix->shape.dims[0] == model->signature.outputs &&
           model->head.first + model->head.count == model->weight_count;
}

/* Lockstep's own numbers are the labels themselves, so they match folders that are named by number.
 * Another trainer's are only places in an order that it does not tell. */
static bool matches_by_name(const Transfer *transfer, int64_t stored_rows)
{
    const Pretrained *pretrained = &transfer->pretrained;
    const Signature *now = &transfer->model->signature;
    if (pretrained->signature.class_names)
        return pretrained->signature.class_count <= stored_rows;
    return pretrained->is_own && now->class_names && stored_rows == now->outputs;
}

static bool is_in_order(const int64_t *rows, int64_t count)
{
    for (int64_t c = 0; c < count; c++)
        if (rows[c] != c)
            return false;
    return true;
}

bool transfer_head(bool *is_settled, Snapshot *snapshot, Transfer *transfer, Error *err)
{
    const Model *model = transfer->model;
    *is_settled = false;
    if (!model->head.count) {
        remark_on_kept_head(transfer);
        return true;
    }
    const Weight *matrix = &model->weights[model->head.first];
    const char *name = naming_apply(transfer->naming, matrix);
    int64_t outputs = matrix->shape.dims[0];
    int64_t stored_rows = safetensors_extent(&transfer->stored, name, 0);
    /* A head that is the whole model, or that takes other inputs, is a wrong file and not a new
     * task. Reading it then says what is wrong. */
    bool may_be_new = model->head.first > 0;
    if (!json_object_get(transfer->stored.tensors, name)) {
        *is_settled = may_be_new;
        notes_add(transfer->notes, "head", "%s is new, as the weights have none", matrix->name);
        return true;
    }
    if (safetensors_extent(&transfer->stored, name, 1) != matrix->shape.dims[1] ||
        stored_rows > MAX_COLUMNS)
        return true;

    bool has_class_rows =
        !model_family(transfer->settings)->transformers && has_a_row_for_each_output(model);
    bool by_name = has_class_rows && matches_by_name(transfer, stored_rows);
    const int64_t *rows = by_name ? match_rows(transfer, stored_rows) : NULL;
    if (rows && stored_rows == outputs && is_in_order(rows, outputs))
        return true;
    if (rows) {
        *is_settled = true;
        return take_rows(snapshot, transfer, rows, stored_rows, err);
    }

    const char *reason = has_class_rows ? class_difference(transfer) : NULL;
    if (stored_rows != outputs)
        reason =
            arena_format(&transfer->arena, "it has %" PRId64 " outputs and the weights %" PRId64,
                         outputs, stored_rows);
    *is_settled = reason && may_be_new;
    if (*is_settled)
        notes_add(transfer->notes, "head", "%s is new, as %s", matrix->name, reason);
    else
        remark_on_kept_head(transfer);
    return true;
}
