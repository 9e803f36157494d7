#include "model/io/transfer.h"

#include "model/io/config.h"
#include "model/io/transfer_head.h"
#include "model/io/weights.h"

#include <inttypes.h>

enum { COLOURS = 3 };

static bool discard_as_asked(Transfer *transfer, Error *err)
{
    Texts globs = transfer->settings->discard;
    for (int i = 0; i < globs.count; i++)
        if (!weights_discard(&transfer->stored, globs.values[i]))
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
    if (!names || !settings_given(&settings->origin, names->blocks_key))
        return;
    const Field *field = model_field(settings, names->blocks_key);
    int64_t kept = *(const int64_t *)((const char *)settings + field->offset);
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

/* Among the tensors that the model has not read. */
static void discard_other_heads(Transfer *transfer)
{
    for (const char *const *glob = model_family(transfer->settings)->other_heads; glob && *glob;
         glob++)
        if (weights_discard(&transfer->stored, *glob))
            notes_add(transfer->notes, "weights", "%s is another task's head, and is not used",
                      *glob);
}

static bool needs_grey_stem(const Transfer *transfer)
{
    const Model *model = transfer->model;
    const Weight *stem = &model->weights[0];
    const char *name = naming_apply(transfer->naming, stem);
    return stem->shape.rank == 4 && shape_columns(model->signature.input) == 1 &&
           shape_columns(stem->shape) == 1 &&
           safetensors_extent(&transfer->stored, name, 1) == COLOURS;
}

/* As in timm: the sum over the colours acts on grey as the filter does on that grey in RGB. */
static bool read_grey_stem(Snapshot *snapshot, Transfer *transfer, Error *err)
{
    const Weight *stem = &transfer->model->weights[0];
    const int64_t *dims = stem->shape.dims;
    Shape shape = SHAPE(TYPE_F32, dims[0], COLOURS, dims[1], dims[2]);
    float *coloured = ARENA_NEW(&transfer->arena, float, shape_elements(shape));
    const char *name = naming_apply(transfer->naming, stem);
    if (!safetensors_read(coloured, &transfer->stored, name, shape, err))
        return false;
    float *grey = snapshot_values(snapshot, stem);
    int64_t taps = dims[1] * dims[2];
    for (int64_t i = 0; i < dims[0] * taps; i++) {
        const float *red = coloured + i / taps * COLOURS * taps + i % taps;
        grey[i] = red[0] + red[taps] + red[2 * taps];
    }
    notes_add(transfer->notes, "weights", "the images are grey, so %s is summed over its colours",
              stem->name);
    return true;
}

static bool read_tensors(Snapshot *snapshot, Transfer *transfer, Error *err)
{
    const Model *model = transfer->model;
    if (!discard_as_asked(transfer, err) ||
        !weights_match_names(&transfer->naming, &transfer->stored, model, err))
        return false;
    bool *left_out = ARENA_NEW(&transfer->arena, bool, model->weight_count);
    transfer->naming.left_out = left_out;
    bool head_is_settled;
    if (!transfer_head(&head_is_settled, snapshot, transfer, err))
        return false;
    memset(left_out + model->head.first, head_is_settled, model->head.count);
    if (needs_grey_stem(transfer)) {
        left_out[0] = true;
        if (!read_grey_stem(snapshot, transfer, err))
            return false;
    }
    if (!weights_take(snapshot, model, transfer->naming, &transfer->stored, err)) {
        if (!model_field(transfer->settings, "layers"))
            error_append(err, "check that the model's type and sizes are those of the file");
        return false;
    }

    discard_later_blocks(transfer);
    discard_other_heads(transfer);
    if (weights_check_all_taken(&transfer->stored, err))
        return true;
    error_append(err, "describe the model that they belong to, or list them in model.discard");
    return false;
}

bool transfer_load(Snapshot *snapshot, const Model *model, const ModelSettings *settings,
                   Notes *notes, Warnings *warnings, Error *err)
{
    Transfer transfer = {
        .model = model, .settings = settings, .notes = notes, .warnings = warnings};
    Arena *arena = &transfer.arena;
    const char *path = weights_file(arena, settings->weights.text);
    bool loaded =
        config_check_weights(settings, arena, err) && state_dict_open(&transfer.stored, path, err);
    if (loaded && !model_family(settings)->transformers)
        loaded = pretrained_read(&transfer.pretrained, arena, &transfer.stored, settings, err);
    if (loaded)
        loaded = read_tensors(snapshot, &transfer, err) || fail_within(err, "%s", path);
    safetensors_close(&transfer.stored);
    arena_free(arena);
    return loaded;
}
