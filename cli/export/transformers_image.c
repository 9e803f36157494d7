/* An image model that has transformers' names. */
#include "cli/export/exporter.h"

#include "cli/show/output.h"
#include "data/sources/resize.h"
#include "model/io/config.h"
#include "model/io/image_config.h"
#include "model/io/preprocessor.h"
#include "model/io/weights.h"

/* How transformers' processor would frame an image file otherwise than the run did, or NULL. */
static const char *framing_difference(const DataSettings *data, Shape input)
{
    if (data->resize == RESIZE_PAD)
        return "it crops, and data.resize is pad; pad the images with black yourself";
    if (data->resize != RESIZE_STRETCH && input.dims[0] != input.dims[1])
        return "for a size that is not square, it scales an image's shorter side to the longer one "
               "of the size; crop the images yourself";
    if (data->resize == RESIZE_CROP)
        return "it may crop one pixel further up or left, as data.resize: crop_floor does";
    return NULL;
}

static void print_caveats(Job *job)
{
    const WeightsMeta *meta = &job->model.meta;
    Warnings warnings = {.arena = &job->arena};
    const char *difference =
        meta->resize ? framing_difference(&job->recipe.data, meta->input) : NULL;
    if (difference)
        warnings_add(&warnings, "transformers' processor will not give this run's predictions: %s",
                     difference);
    export_pixel_caveats(&warnings, meta, "transformers' processor", FILE_PREPROCESSOR);
    fflush(stdout);
    output_warnings(&warnings);
}

static bool export(Staging *staging, const ExportRequest *request, Error *err)
{
    Job *job = request->job;
    const WeightsMeta *meta = &job->model.meta;
    json_auto_t *config = NULL;
    if (!image_config_describe(&config, &job->recipe.model, meta->input, err))
        return false;
    config_describe_classes(config, meta, transformers_problem_type(job));
    Folder folder = {.path = staging->path};
    const char *weights = folder_file(&job->arena, folder.path, FILE_MODEL);
    if (!weights_save(&(uint64_t){0}, weights, &job->model, request->snapshot, false, err) ||
        !folder_write_json(&folder, FILE_CONFIG, json_incref(config), err) ||
        !folder_write_json(&folder, FILE_PREPROCESSOR, preprocessor_describe(meta), err) ||
        !staging_publish(staging, FILE_MODEL, err))
        return false;
    printf("wrote %s, %s and %s in %s, for transformers\n", FILE_MODEL, FILE_CONFIG,
           FILE_PREPROCESSOR, staging->out);
    print_caveats(job);
    return true;
}

const Exporter transformers_image_exporter = {"transformers", .export = export};
