#include "train/job/plausible.h"

#include "base/words.h"

#include <math.h>
#include <string.h>

/* Values in 0..1 have no mean or std near these, and even dark pictures in 0..255 average more. */
static const double most_unit_std = 8, most_unit_magnitude = 4;
/* A picture spans less than this only if it was scaled down twice. */
static const double least_unit_span = 1.001 / UINT8_MAX;
/* Resampling overshoots below 0 by less than this, and standardised pixels by more. */
static const double most_undershoot = 0.5;

static double largest(Numbers numbers)
{
    double most = -INFINITY;
    for (int i = 0; i < numbers.count; i++)
        most = fmax(most, numbers.values[i]);
    return most;
}

/* The stored value that stands for 1. */
static double white_of(DataType type)
{
    if (type == TYPE_F32)
        return 1;
    return type == TYPE_U8 ? UINT8_MAX : UINT16_MAX;
}

static bool is_in_unit_range(ValueRange range)
{
    return range.least >= 0 && range.most > 0 && range.most <= 1;
}

/* A mean or std for 0..255, with pixels in 0..1. */
static bool check_statistics(const Job *job, const DatasetInfo *data, Error *err)
{
    Shape shape = data->format.shape;
    bool is_float = shape.type == TYPE_F32;
    if (is_float && (shape.rank != 3 || !is_in_unit_range(data->ranges[SPLIT_TRAIN])))
        return true;
    double mean = largest(data->normalize.mean);
    double std = largest(data->normalize.std);
    if (mean <= 1 && std <= most_unit_std)
        return true;
    const Origin *origin = &job->recipe.data.origin;
    if (!data->normalize.origin.stated)
        return settings_refuse(err, origin, "normalize",
                               "model.weights come with a mean of %g and a std of %g, but these "
                               "pixels are in 0..1; state data.normalize for that range",
                               mean, std);
    return settings_refuse(err, origin, "normalize",
                           "the %s is %g, but pixels are %s 0..1 before it applies; divide the "
                           "mean and the std by %g",
                           mean > 1 ? "mean" : "std", mean > 1 ? mean : std,
                           is_float ? "in" : "scaled to",
                           is_float ? UINT8_MAX : white_of(shape.type));
}

/* Values outside 0..1, where the weights or the normalisation are for that range. */
static bool check_range(const Job *job, const DatasetInfo *data, Split split, Error *err)
{
    ValueRange range = data->ranges[split];
    double white = white_of(data->format.shape.type);
    double mean = largest(data->normalize.mean);
    bool inherits = job->inherits_pixel_scale && mean <= 1;
    bool states = mean > 0 && mean <= 1 && largest(data->normalize.std) <= 1;
    const char *who = inherits ? "model.weights expect" : "data.normalize is for";
    const Origin *origin = &job->recipe.data.origin;
    if ((inherits || states) && range.magnitude / white > most_unit_magnitude)
        return settings_refuse(err, origin, split_names[split],
                               "its values go from %g to %g, but %s 0 to 1, and only uint8 and "
                               "uint16 are scaled to that; for 0 to 255 save x.astype('uint8'), "
                               "or else state data.normalize for these values",
                               range.least, range.most, who);
    if (inherits && mean > 0 && range.least < -most_undershoot)
        return settings_refuse(err, origin, split_names[split],
                               "its values go from %g to %g, but %s 0 to 1, which they then "
                               "normalise; if that is already done, state data.normalize: {mean: "
                               "0, std: 1}",
                               range.least, range.most, who);
    bool is_black = range.most > 0 && range.least >= 0 && range.most / white <= least_unit_span;
    if (is_black && (inherits || (states && mean > range.most / white)))
        return settings_refuse(err, origin, split_names[split],
                               "its values go up to only %g, where %g is white, so its images are "
                               "all black; for 0 to 255 save x.astype('uint8'), or else state "
                               "data.normalize for these values",
                               range.most, white);
    return true;
}

static bool is_in_byte_range(ValueRange range)
{
    return range.least >= 0 && range.magnitude > most_unit_magnitude && range.most <= UINT8_MAX;
}

/* One split was divided by 255, and the other was not. */
static bool check_alike(const Job *job, const DatasetInfo *data, Split split, Error *err)
{
    ValueRange train = data->ranges[SPLIT_TRAIN];
    ValueRange other = data->ranges[split];
    if ((is_in_unit_range(train) && is_in_byte_range(other)) ||
        (is_in_byte_range(train) && is_in_unit_range(other)))
        return settings_refuse(err, &job->recipe.data.origin, split_names[split],
                               "its values go up to %g, but those of data.train up to %g; scale "
                               "every split alike",
                               other.most, train.most);
    return true;
}

/* The layer that decides the outputs' range: those after it only move or pool values. */
static const LayerSummary *last_effective_layer(const Model *model)
{
    const char *const passive = "identity flatten dropout avg_pool max_pool global_avg_pool";
    const LayerSummary *last = &model->layers[model->layer_count - 1];
    for (int i = model->layer_count - 2; i >= 0 && words_include(passive, last->kind); i--)
        if (last->from.count == 1 && strcmp(model->layers[i].name, *last->from.values) == 0)
            last = &model->layers[i];
    return last;
}

/* Keras's models end in an activation. They train, but badly, so nothing else would show it. A
 * choice among classes may follow a ReLU, as in SqueezeNet. */
static bool check_last_layer(const Job *job, const DatasetInfo *data, Error *err)
{
    LabelKind labels = job->task->targets->label_kind;
    if (labels == LABELS_NONE || !job->model.layer_count)
        return true;
    const LayerSummary *last = last_effective_layer(&job->model);
    bool is_bounded = words_include("sigmoid tanh", last->kind);
    bool is_rectified = words_include("relu relu6", last->kind);
    if (!is_bounded && (!is_rectified || labels == LABELS_CLASS))
        return true;
    if (labels == LABELS_NUMBERS && !data->features)
        return true;
    return settings_refuse(err, &job->recipe.model.origin, "layers",
                           "the model ends in a %s, but %s; remove that layer", last->kind,
                           labels == LABELS_NUMBERS
                               ? "a table's targets are standardised, so it cannot reach them all"
                               : "the loss takes logits and makes probabilities of them itself");
}

static bool check_all(const Job *job, Error *err)
{
    const DatasetInfo *data = dataset_info(job->dataset);
    if (job->task->check_data && !job->evaluating && !job->task->check_data(job, err))
        return false;
    if (!job->evaluating && !check_last_layer(job, data, err))
        return false;
    /* The rest concerns inputs that are normalised. */
    if (!data->format.scale)
        return true;
    if (!check_statistics(job, data, err))
        return false;
    for (Split split = 0; data->format.shape.rank == 3 && split < SPLIT_COUNT; split++)
        if (!check_range(job, data, split, err) || !check_alike(job, data, split, err))
            return false;
    return true;
}

bool plausible_check(Job *job, Error *err)
{
    if (check_all(job, err))
        return true;
    if (job_was_accepted(job))
        warnings_add(&job->warnings, "%s", err->message);
    return job_was_accepted(job);
}
