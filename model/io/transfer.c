#include "model/io/transfer.h"

#include "base/columns.h"
#include "model/io/config.h"
#include "model/io/positions.h"
#include "model/io/pretrained.h"
#include "model/io/weights.h"

#include <inttypes.h>
#include <stdlib.h>

enum { COLOURS = 3 };

typedef struct Transfer {
    Arena arena;
    const Model *model;
    const ModelSettings *settings;
    Safetensors stored;
    Pretrained pretrained;
    Naming naming;
    bool needs_head;
    Notes *notes;
    Warnings *warnings;
} Transfer;

/* For each of the model's outputs, the stored row of the class with its name. NULL if a name is
 * missing there, or ambiguous. */
static const int64_t *match_rows(Transfer *transfer, int64_t stored_rows)
{
    enum { AMBIGUOUS = -1 };
    Arena *arena = &transfer->arena;
    const WeightsMeta *now = &transfer->model->meta;
    if (now->class_count != now->outputs)
        return NULL;
    json_auto_t *by_name = json_object();
    for (int64_t row = 0; row < stored_rows; row++) {
        const char *name = class_name(arena, &transfer->pretrained.meta, row);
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
    const WeightsMeta *before = &transfer->pretrained.meta;
    const WeightsMeta *now = &transfer->model->meta;
    if (before->class_names && !now->class_count)
        return "the weights tell classes apart, and the data has numbers to predict";
    int64_t c = weights_meta_first_other_class(before, now);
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
    const WeightsMeta *before = &transfer->pretrained.meta;
    const WeightsMeta *now = &transfer->model->meta;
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
    const Weight *weight = &model->weights[model->head.first];
    return weight->shape.dims[0] == model->meta.outputs &&
           model->head.first + model->head.count == model->weight_count;
}

/* Lockstep's own numbers are the labels themselves, so they match folders that are named by number.
 * Another trainer's are only places in an order that it does not tell. */
static bool matches_by_name(const Transfer *transfer, int64_t stored_rows)
{
    const Pretrained *pretrained = &transfer->pretrained;
    const WeightsMeta *now = &transfer->model->meta;
    if (pretrained->meta.class_names)
        return pretrained->meta.class_count <= stored_rows;
    return pretrained->is_own && now->class_names && stored_rows == now->outputs;
}

static bool is_in_order(const int64_t *rows, int64_t count)
{
    for (int64_t c = 0; c < count; c++)
        if (rows[c] != c)
            return false;
    return true;
}

static bool start_head_anew(Transfer *transfer, const char *reason, Error *err)
{
    const char *name = transfer->model->weights[transfer->model->head.first].name;
    if (transfer->model->has_lora && !transfer->model->lora.trains_head)
        return refuse(err,
                      "the head, %s, would be new, as %s, and model.lora does not train a language "
                      "model's head; use weights that have one",
                      name, reason);
    if (transfer->needs_head)
        return refuse(err,
                      "the head, %s, would be new and its outputs random, as %s; train it with "
                      "`lockstep run`",
                      name, reason);
    notes_add(transfer->notes, "head", "%s is new, as %s", name, reason);
    return true;
}

/* Decides what becomes of the head, and notes it. `*is_settled` means that it is not to be read as
 * it is stored: it is new, or the snapshot already has the rows of the data's classes. */
static bool transfer_head(bool *is_settled, Snapshot *snapshot, Transfer *transfer, Error *err)
{
    const Model *model = transfer->model;
    *is_settled = false;
    if (!model->head.count) {
        remark_on_kept_head(transfer);
        return true;
    }
    const Weight *weight = &model->weights[model->head.first];
    const char *name = naming_apply(transfer->naming, weight);
    int64_t outputs = weight->shape.dims[0];
    int64_t stored_rows = safetensors_extent(&transfer->stored, name, 0);
    /* A head that is the whole model, or that takes other inputs, is a wrong file and not a new
     * task. Reading it then says what is wrong. */
    bool may_be_new = model->head.first > 0;
    if (!json_object_get(transfer->stored.tensors, name)) {
        *is_settled = may_be_new;
        return start_head_anew(transfer, "the weights have none", err);
    }
    if (safetensors_extent(&transfer->stored, name, 1) != weight->shape.dims[1] ||
        stored_rows > MAX_COLUMNS)
        return true;

    bool has_class_rows =
        model_family(transfer->settings)->read_pretrained && has_a_row_for_each_output(model);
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
        reason = arena_format(&transfer->arena, "it has %s and the weights %" PRId64,
                              counted(outputs, "output").text, stored_rows);
    *is_settled = reason && may_be_new;
    if (*is_settled)
        return start_head_anew(transfer, reason, err);
    remark_on_kept_head(transfer);
    return true;
}

static bool discard_as_asked(Transfer *transfer, Error *err)
{
    Texts globs = transfer->settings->discard;
    for (int i = 0; i < globs.count; i++)
        if (!weights_discard(&transfer->stored,
                             state_dict_plain_name(&transfer->arena, globs.values[i])))
            return refuse(err,
                          "it has no tensor for %s of model.discard; a whole module needs \".*\" "
                          "after it",
                          word_quoted(globs.values[i]).text);
    return true;
}

/* A recipe that states a language model's number of blocks may ask for only the first ones. */
static void discard_later_blocks(Transfer *transfer)
{
    const ModelSettings *settings = transfer->settings;
    Arena *arena = &transfer->arena;
    const TransformersFamily *names = model_family(settings)->transformers;
    if (!names || !names->blocks_key || !settings_given(&settings->origin, names->blocks_key))
        return;
    int64_t kept = model_integer(settings, names->blocks_key);
    const char *list =
        arena_format(arena, "%s%s", transfer->naming.mapped ? "" : names->prefix, names->blocks);
    int64_t blocks = kept;
    while (
        weights_discard(&transfer->stored, arena_format(arena, "%s.%" PRId64 ".*", list, blocks)))
        blocks++;
    if (blocks > kept)
        notes_add(transfer->notes, "weights",
                  "only the first %" PRId64 " of their %" PRId64 " blocks are used", kept, blocks);
}

static void discard_head(Transfer *transfer, const char *glob)
{
    if (weights_discard(&transfer->stored, glob))
        notes_add(transfer->notes, "weights", "%s is another task's head, and is not used", glob);
}

/* Among the tensors that the model has not read. */
static void discard_other_heads(Transfer *transfer)
{
    const Family *family = model_family(transfer->settings);
    if (family->transformers && transfer->settings->classes)
        discard_head(transfer, family->transformers->language_head);
    for (const char *const *glob = family->other_heads; glob && *glob; glob++)
        discard_head(transfer, *glob);
}

/* Among the tensors that the model has not read: those of BatchNorms that became GroupNorms. */
static bool discard_statistics(Transfer *transfer, Error *err)
{
    if (transfer->settings->norm != NORM_GROUP ||
        !weights_discard(&transfer->stored, "*.running_mean"))
        return true;
    weights_discard(&transfer->stored, "*.running_var");
    if (transfer->needs_head)
        return refuse(err, "these weights were trained with BatchNorm, so with model.norm=group "
                           "their outputs would mean nothing; leave that key out, or train them "
                           "with `lockstep run`");
    notes_add(transfer->notes, "weights",
              "each BatchNorm's weight and bias go to a GroupNorm, and its statistics are dropped");
    return true;
}

static bool has_tensor(const Transfer *transfer, int64_t weight)
{
    const char *name = naming_apply(transfer->naming, &transfer->model->weights[weight]);
    return json_object_get(transfer->stored.tensors, name) != NULL;
}

/* A head that is stored needs the pooler that it was trained with. */
static bool pooler_is_new(Transfer *transfer)
{
    const Model *model = transfer->model;
    if (!model->pooler.count || has_tensor(transfer, model->pooler.first) ||
        has_tensor(transfer, model->head.first))
        return false;
    notes_add(transfer->notes, "head", "%s is new, as the weights have none",
              model->weights[model->pooler.first].name);
    return true;
}

static bool needs_grey_stem(const Transfer *transfer)
{
    const Model *model = transfer->model;
    const Weight *stem = &model->weights[0];
    const char *name = naming_apply(transfer->naming, stem);
    return stem->shape.rank == 4 && shape_columns(model->meta.input) == 1 &&
           shape_columns(stem->shape) == 1 &&
           safetensors_extent(&transfer->stored, name, 1) == COLOURS;
}

/* As in timm: the sum over the colours acts on grey as the conv weight does on that grey in RGB. */
static bool read_grey_stem(Snapshot *snapshot, Transfer *transfer, Error *err)
{
    const Weight *stem = &transfer->model->weights[0];
    const int64_t *dims = stem->shape.dims;
    Shape shape = SHAPE(TYPE_F32, dims[0], COLOURS, dims[1], dims[2]);
    float *coloured = ARENA_NEW(&transfer->arena, float, shape_elements(shape));
    const char *name = naming_apply(transfer->naming, stem);
    if (!safetensors_read(coloured, &transfer->stored, name, shape, err))
        return false;
    int64_t taps = dims[1] * dims[2];
    float *grey = ARENA_NEW(&transfer->arena, float, dims[0] * taps);
    for (int64_t i = 0; i < dims[0] * taps; i++) {
        const float *red = coloured + i / taps * COLOURS * taps + i % taps;
        grey[i] = red[0] + red[taps] + red[2 * taps];
    }
    snapshot_store(snapshot, transfer->model, stem, (Range){0, dims[0] * taps}, grey);
    notes_add(transfer->notes, "weights", "the images are grey, so %s is summed over its colours",
              stem->name);
    return true;
}

/* A table of another grid is resized as its library would do it, and is then left out. */
static bool fit_positions(bool *left_out, Snapshot *snapshot, Transfer *transfer, Error *err)
{
    const Model *model = transfer->model;
    PositionTable table = model->positions;
    if (!table.patch)
        return true;
    const Weight *weight = &model->weights[table.weight];
    const char *name = naming_apply(transfer->naming, weight);
    int64_t rows = safetensors_extent(&transfer->stored, name, 1);
    Pair grid = positions_grid(rows, transfer->pretrained.meta.input, table.patch);
    /* Where no grid has these rows, reading the tensor says what is wrong. */
    if (!grid.height || (grid.height == table.grid.height && grid.width == table.grid.width))
        return true;
    Shape shape = SHAPE(TYPE_F32, 1, rows, shape_columns(weight->shape));
    float *stored = malloc(shape_bytes(shape));
    if (!stored)
        return fail_memory(err, "no memory to read %s", weight->name);
    bool read = safetensors_read(stored, &transfer->stored, name, shape, err);
    PositionFilter filter = model_has_transformers_names(transfer->settings)
                                ? POSITIONS_BICUBIC
                                : POSITIONS_ANTIALIASED;
    Range all = {0, shape_elements(weight->shape)};
    float *resized = ARENA_NEW(&transfer->arena, float, all.count);
    if (read)
        positions_resize(resized, table.grid, stored, grid, shape.dims[2], filter);
    snapshot_store(snapshot, model, weight, all, resized);
    free(stored);
    left_out[table.weight] = true;
    notes_add(transfer->notes, "weights",
              "their positions are resized from %" PRId64 "x%" PRId64 " patches to %" PRId64
              "x%" PRId64,
              grid.height, grid.width, table.grid.height, table.grid.width);
    return read;
}

static bool read_tensors(Snapshot *snapshot, Transfer *transfer, Error *err)
{
    const Model *model = transfer->model;
    if (!discard_as_asked(transfer, err) ||
        !weights_match_names(&transfer->naming, &transfer->stored, model, err))
        return false;
    bool *left_out = ARENA_NEW(&transfer->arena, bool, model->weight_count);
    transfer->naming.left_out = left_out;
    transfer->naming.is_base = true;
    memset(left_out + model->pooler.first, pooler_is_new(transfer), model->pooler.count);
    bool head_is_settled;
    if (!transfer_head(&head_is_settled, snapshot, transfer, err))
        return false;
    memset(left_out + model->head.first, head_is_settled, model->head.count);
    if (needs_grey_stem(transfer)) {
        left_out[0] = true;
        if (!read_grey_stem(snapshot, transfer, err))
            return false;
    }
    if (!fit_positions(left_out, snapshot, transfer, err))
        return false;
    if (!weights_take(snapshot, model, transfer->naming, &transfer->stored, err)) {
        if (!model_family(transfer->settings)->structure_key)
            error_append(err, "check that the model's type and sizes are those of the file");
        return false;
    }

    if (!discard_statistics(transfer, err))
        return false;
    discard_later_blocks(transfer);
    discard_other_heads(transfer);
    if (weights_check_all_taken(&transfer->stored, err))
        return true;
    return fail_remedy(err,
                       "describe the model that they belong to, or list them in model.discard");
}

bool transfer_load(Snapshot *snapshot, const Model *model, const ModelSettings *settings,
                   bool needs_head, Notes *notes, Warnings *warnings, Error *err)
{
    Transfer transfer = {.model = model,
                         .settings = settings,
                         .needs_head = needs_head,
                         .notes = notes,
                         .warnings = warnings};
    Arena *arena = &transfer.arena;
    const char *path = weights_file(arena, settings->weights.text);
    bool loaded =
        config_check_weights(settings, arena, err) && state_dict_open(&transfer.stored, path, err);
    const Family *family = model_family(settings);
    if (loaded && family->read_pretrained)
        loaded =
            family->read_pretrained(&transfer.pretrained, arena, &transfer.stored, settings, err);
    if (loaded)
        loaded = read_tensors(snapshot, &transfer, err) || fail_within(err, "%s", path);
    safetensors_close(&transfer.stored);
    arena_free(arena);
    return loaded;
}
