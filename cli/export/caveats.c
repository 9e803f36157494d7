#include "cli/export/caveats.h"

#include "cli/show/output.h"
#include "data/sources/resize.h"

static void compare_resizing(Warnings *warnings, const DataSettings *data, Shape input)
{
    if (data->resize == RESIZE_PAD)
        warnings_add(warnings,
                     "timm's transform will not give this run's predictions: data.resize is pad, "
                     "which pads with black, and timm's border mode pads with the mean colour and "
                     "rounds sizes otherwise; pad the images with black yourself");
    else if (data->resize == RESIZE_CROP && input.dims[0] != input.dims[1])
        warnings_add(warnings,
                     "timm's transform may not give exactly this run's predictions: for a size "
                     "that is not square, it rounds an image's scaled side to the nearest pixel, "
                     "and Lockstep rounds it down");
}

static void compare_arrays(Warnings *warnings, Shape input)
{
    if (input.type == TYPE_U16)
        warnings_add(warnings,
                     "timm's transform will not give this run's predictions: it takes 8-bit "
                     "pixels, and the model 16-bit ones; divide them by 65535 yourself, then "
                     "apply the mean and std of config.json");
    else if (!shape_is_picture(input))
        printf("input: the model takes arrays, which timm's transform is not for; %sapply the mean "
               "and std of config.json yourself%s\n",
               input.type == TYPE_U8 ? "divide them by 255, and " : "",
               input.rank == 3 ? ", with channels first" : "");
}

void export_print_caveats(Job *job)
{
    const ModelSettings *model = &job->recipe.model;
    const WeightsMeta *meta = &job->model.meta;
    Shape input = meta->input;
    Warnings warnings = {.arena = &job->arena};
    bool reads_files = meta->resize != NULL;
    if (reads_files)
        compare_resizing(&warnings, &job->recipe.data, input);
    else
        compare_arrays(&warnings, input);
    /* Any PNG among the files makes the input 16 bits wide, whatever its own depth. */
    if (reads_files && input.type == TYPE_U16)
        puts("input: timm's transform cannot take a 16-bit PNG; for one, divide the pixels by "
             "65535 yourself");
    if (shape_is_picture(input) && shape_columns(input) == 1)
        puts("input: the model takes grey images, so give the transform image.convert(\"L\")");
    const TimmFamily *timm = model_family(model)->timm;
    const char *note = timm && timm->export_note ? timm->export_note(model->own) : NULL;
    if (note)
        printf("model: %s\n", note);
    fflush(stdout);
    output_warnings(&warnings);
}
