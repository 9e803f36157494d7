/* A model of images or vectors, for torchvision or timm. */
#include "cli/export/exporter.h"

#include "cli/show/output.h"
#include "data/sources/resize.h"
#include "model/io/config.h"
#include "model/io/timm_config.h"
#include "model/io/weights.h"

static void compare_resizing(Warnings *warnings, const DataSettings *data, Shape input)
{
    if (data->resize == RESIZE_PAD)
        warnings_add(warnings,
                     "timm's transform will not give this run's predictions: data.resize is pad, "
                     "which pads with black, and timm's border mode pads with the mean colour and "
                     "rounds sizes otherwise; pad the images with black yourself");
    else if (data->resize == RESIZE_CROP_FLOOR)
        warnings_add(warnings,
                     "timm's transform may not give exactly this run's predictions: it "
                     "may crop one pixel further down or right, as data.resize: crop does");
    else if (data->resize == RESIZE_CROP && input.dims[0] != input.dims[1])
        warnings_add(warnings,
                     "timm's transform may not give exactly this run's predictions: for a size "
                     "that is not square, it rounds an image's scaled side to the nearest pixel, "
                     "and Lockstep rounds it down");
}

void export_pixel_caveats(Warnings *warnings, const WeightsMeta *meta, const char *transform,
                          const char *file)
{
    Shape input = meta->input;
    int white = meta->bit_depth ? (1 << meta->bit_depth) - 1 : UINT16_MAX;
    bool reads_files = meta->resize != NULL;
    /* Any PNG among the files makes the input 16 bits wide, whatever its own depth. */
    if (input.type == TYPE_U16 && reads_files)
        printf("input: %s cannot take a 16-bit PNG or TIFF, or DICOM; divide such pixels by %d "
               "yourself, or apply the DICOM file's window\n",
               transform, white);
    else if (input.type == TYPE_U16)
        warnings_add(
            warnings,
            "%s will not give this run's predictions: it takes 8-bit pixels, and the model "
            "16-bit ones; divide them by %d yourself, then apply the mean and std of %s",
            transform, white, file);
    else if (!shape_is_picture(input))
        printf("input: the model takes arrays, which %s is not for; %sapply the mean and std of %s "
               "yourself%s\n",
               transform, input.type == TYPE_U8 ? "divide them by 255, and " : "", file,
               input.rank == 3 ? ", with channels first" : "");
    if (shape_is_picture(input) && shape_columns(input) == 1)
        puts("input: the model takes grey images, so give the transform image.convert(\"L\")");
}

/* Where the other library's own preprocessing would not predict what Lockstep does: warns of what a
 * config.json cannot express, and notes what the caller must do itself. */
static void print_caveats(Job *job)
{
    const ModelSettings *model = &job->recipe.model;
    const WeightsMeta *meta = &job->model.meta;
    Warnings warnings = {.arena = &job->arena};
    if (meta->resize)
        compare_resizing(&warnings, &job->recipe.data, meta->input);
    if (meta->features)
        puts("input: " FILE_FEATURES " has how to encode a row, and the scale of any targets; "
             "--for onnx gives a model that runs as it is");
    else
        export_pixel_caveats(&warnings, meta, "timm's transform", FILE_CONFIG);
    const TimmFamily *timm = model_family(model)->timm;
    const char *note = timm && timm->export_note ? timm->export_note(model->own) : NULL;
    if (note)
        printf("model: %s\n", note);
    if (model->norm == NORM_GROUP)
        puts("model: each BatchNorm is a GroupNorm, of the most groups up to 32 that divide its "
             "channels and leave two in each");
    fflush(stdout);
    output_warnings(&warnings);
}

/* How to prepare an input, under the names of timm's pretrained_cfg. */
static json_t *describe_input(const Job *job, bool for_timm)
{
    static const char *const crop_modes[] = {[RESIZE_CROP] = "center",
                                             [RESIZE_PAD] = "border",
                                             [RESIZE_STRETCH] = "squash",
                                             [RESIZE_CROP_FLOOR] = "center"};
    const DataSettings *data = &job->recipe.data;
    Shape input = job->model.meta.input;
    int64_t channels = shape_columns(input);
    json_t *size = json_pack("[I]", (json_int_t)channels);
    for (int i = 0; i < input.rank - 1; i++)
        json_array_append_new(size, json_integer(input.dims[i]));
    /* By these two, timm adapts the weights to other classes or channels. It takes the first
     * convolution that it is told of to be for RGB. */
    const TimmFamily *timm = model_family(&job->recipe.model)->timm;
    const JsonMember members[] = {
        {"input_size", size},
        {"interpolation",
         json_string(data->interpolation == INTERPOLATION_BICUBIC ? "bicubic" : "bilinear")},
        {"crop_pct", json_real(data->crop_fraction > 0 ? data->crop_fraction : 1)},
        {"crop_mode", json_string(crop_modes[data->resize])},
        {"mean", weights_meta_per_channel(data->normalize.mean, channels)},
        {"std", weights_meta_per_channel(data->normalize.std, channels)},
        {"num_classes", json_integer(job->model.meta.outputs)},
        {"first_conv",
         for_timm && channels == 3 ? json_string(timm->first_conv.mapped_name) : NULL},
        {"classifier", for_timm ? json_string(timm->head.mapped_name) : NULL},
    };
    return json_members(members, COUNT_OF(members));
}

json_t *class_names_json(Arena *arena, const WeightsMeta *meta)
{
    json_t *names = meta->class_names ? json_array() : NULL;
    for (int64_t c = 0; names && c < meta->outputs; c++)
        json_array_append_new(names, json_text(class_name(arena, meta, c)));
    return names;
}

static json_t *describe(Job *job, const char *architecture)
{
    const WeightsMeta *meta = &job->model.meta;
    const JsonMember members[] = {
        {"architecture", architecture ? json_string(architecture) : NULL},
        {"model_args", architecture ? timm_model_args(&job->recipe.model, meta->input) : NULL},
        {"num_classes", json_integer(meta->outputs)},
        {"label_names", class_names_json(&job->arena, meta)},
        {"pretrained_cfg", meta->features ? NULL : describe_input(job, architecture != NULL)},
    };
    return json_members(members, COUNT_OF(members));
}

static bool has_key_map(const Model *model)
{
    for (int w = 0; w < model->weight_count; w++)
        if (strcmp(model->weights[w].name, model->weights[w].mapped_name) != 0)
            return true;
    return false;
}

static bool export(Staging *staging, const ExportRequest *request, Error *err)
{
    Job *job = request->job;
    const ModelSettings *model = &job->recipe.model;
    const TimmFamily *timm = model_family(model)->timm;
    bool is_timm_only = timm && timm->is_timm_only;
    const char *library = is_timm_only ? "timm" : "torchvision";
    library = request->library ? request->library : library;
    bool for_timm = strcmp(library, "timm") == 0;
    const char *architecture = timm_architecture(model);
    if (is_timm_only && !for_timm)
        return refuse(err, "a %s has timm's names, which are not torchvision's; leave out --for",
                      model_types[model->type]);
    if (for_timm && request->library && !architecture)
        return refuse(err, "timm has no model of this type, size and norm; leave out --for");
    /* timm also loads an export for torchvision where both have the same names. */
    if (!for_timm && has_key_map(&job->model))
        architecture = NULL;

    Folder folder = {.path = staging->path};
    const char *weights = folder_file(&job->arena, folder.path, FILE_MODEL);
    const char *features = job->model.meta.features;
    if (features && !folder_write(&folder, FILE_FEATURES, (Bytes){features, strlen(features)}, err))
        return false;
    if (!weights_save(&(uint64_t){0}, weights, &job->model, request->snapshot, for_timm, err) ||
        !folder_write_json(&folder, FILE_CONFIG, describe(job, architecture), err) ||
        !staging_publish(staging, FILE_MODEL, err))
        return false;
    printf("wrote %s and %s in %s, for %s%s%s\n", FILE_MODEL, FILE_CONFIG, staging->out,
           timm ? library : "a PyTorch module of the same layers",
           architecture ? "; timm calls it " : "", architecture ? architecture : "");
    print_caveats(job);
    return true;
}

const Exporter timm_exporter = {"torchvision timm", .export = export};
