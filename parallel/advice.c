#include "parallel/advice.h"

#include <inttypes.h>

static void check_pixel_scale(Job *job, const DatasetInfo *data)
{
    Numbers mean = data->normalize.mean;
    if (mean.count && data->format.shape.type != TYPE_F32 && mean.values[0] > 1)
        warnings_add(&job->warnings,
                     "data.normalize.mean is %g, but pixels are scaled to 0..1 before it applies; "
                     "divide the mean and the std by %d",
                     mean.values[0], data->format.shape.type == TYPE_U8 ? UINT8_MAX : UINT16_MAX);
}

static void check_classes(Job *job, const DatasetInfo *data)
{
    int64_t outputs = job->model.signature.outputs;
    if (data->classes && outputs > data->classes)
        warnings_add(&job->warnings,
                     "the model has %" PRId64
                     " outputs, but the data's labels go up to only %" PRId64,
                     outputs, data->classes - 1);
    if (data->classes > 1 && !data->class_samples[0])
        warnings_add(&job->warnings, "no training sample has the label 0; labels count from 0");
}

/* A head of the right size is kept, whatever it was trained to tell apart. */
static void check_head(Job *job, const DatasetInfo *data)
{
    const char *weights = job->recipe.model.weights.text;
    Signature trained;
    Error ignored; /* reading the weights reports it */
    if (!weights || !data->class_names ||
        !signature_read(&trained, &job->arena, weights_file(&job->arena, weights), &ignored))
        return;
    int64_t class = signature_first_other_class(&trained, &job->model.signature);
    if (class >= 0 && trained.outputs == job->model.signature.outputs)
        warnings_add(&job->warnings,
                     "the head of model.weights is kept, though its class %" PRId64
                     " was %s and is now %s",
                     class, word_quoted(trained.class_names[class]).text,
                     word_quoted(data->class_names[class]).text);
}

void advise(Job *job)
{
    const DatasetInfo *data = dataset_info(job->dataset);
    check_pixel_scale(job, data);
    check_classes(job, data);
    check_head(job, data);
}
