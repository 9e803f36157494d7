#include "model/loss.h"

#include "model/operators/operators.h"

#include <inttypes.h>
#include <math.h>

static const char *const types[] = {
    [LOSS_CROSS_ENTROPY] = "cross_entropy", [LOSS_MSE] = "mse", NULL};

static const Field fields[] = {
    {FIELD(LossSettings, type), .default_text = "cross_entropy", .choices = types,
     .help = "The loss, which is averaged over a global batch's targets. With mse, the labels are "
             "numbers: one for each output of the model."},
    {FIELD(LossSettings, label_smoothing), .default_text = "0", .min = {CLOSED, 0},
     .max = {CLOSED, 1}, .only = "cross_entropy",
     .help = "The part of each target that is spread over all classes. Validation leaves it out."},
    {FIELD(LossSettings, class_weights), .word = "balanced", .min = {CLOSED, 0},
     .max = {CLOSED, 1e6}, .only = "cross_entropy",
     .help = "A weight for each class, as in PyTorch: the loss is the weighted mean, in evaluation "
             "too. balanced gives each class of the training set the same total."},
};

const Section loss_section = {"loss", "What is minimised.", SECTION(LossSettings, fields),
                              .shorthand = "type"};

/* samples / (classes * the class's samples), over the classes that have any. */
static void balance(float *weights, const ModelRequest *request)
{
    double samples = 0;
    double classes = 0;
    for (int64_t c = 0; c < request->classes; c++) {
        samples += (double)request->class_samples[c];
        classes += request->class_samples[c] > 0;
    }
    for (int64_t c = 0; c < request->classes; c++)
        if (request->class_samples[c])
            weights[c] = (float)(samples / classes / (double)request->class_samples[c]);
}

static bool add_class_weights(Value **value, Builder *builder, int64_t outputs, Error *err)
{
    const LossSettings *settings = builder->request->loss;
    Numbers given = settings->class_weights;
    if (given.count != SETTING_WORD && given.count != outputs)
        return settings_refuse(err, &settings->origin, "class_weights",
                               "it has %d weights, but the model has %" PRId64
                               " outputs; give one for each, or balanced",
                               given.count, outputs);
    float *weights = ARENA_NEW(builder->graph->arena, float, outputs);
    if (given.count == SETTING_WORD)
        balance(weights, builder->request);
    double largest = given.count == SETTING_WORD ? 1 : 0;
    for (int c = 0; c < given.count; c++)
        largest = fmax(largest, given.values[c]);
    if (largest == 0)
        return settings_refuse(err, &settings->origin, "class_weights",
                               "all are 0, which leaves nothing to learn; raise at least one");
    /* A weighted mean has no scale, but the fixed-point sum has. A power of two rounds nothing. */
    for (int c = 0; c < given.count; c++)
        weights[c] = (float)ldexp(given.values[c], -ilogb(largest));
    *value = builder_constant(builder, "class_weights", weights, outputs);
    return true;
}

static bool build_cross_entropy(Builder *builder, Value *logits, Value *labels,
                                LossParameters parameters, Error *err)
{
    Graph *graph = builder->graph;
    int64_t outputs = shape_columns(logits->shape);
    ClassTargets targets = {.labels = labels};
    /* With too few outputs, the caller refuses the labels by name. */
    if (builder->request->loss->class_weights.count && outputs >= builder->request->classes &&
        !add_class_weights(&targets.weights, builder, outputs, err))
        return false;
    if (builder->training && builder->request->format.mixes) {
        targets.partners = builder_batch_input(builder, "partners", BATCH_PARTNERS);
        targets.shares = builder_batch_input(builder, "shares", BATCH_SHARES);
    }
    graph->loss = graph_cross_entropy(graph, logits, targets, parameters);
    if (!builder->training) {
        Value *scores = graph_class_scores(graph, logits, labels);
        if (!scores)
            return refuse(err, "%s", graph->error.message);
        value_place(scores, "scores", REGION_STATS, CLASS_SCORES * sizeof(float));
        builder->model->scores = CLASS_SCORES + shape_elements(scores->shape);
    }
    return true;
}

static bool build_squared_error(Builder *builder, Value *logits, Value *labels,
                                LossParameters parameters, Error *err)
{
    const ModelRequest *request = builder->request;
    if (shape_columns(logits->shape) != request->format.values)
        return settings_refuse(err, &request->loss->origin, "type",
                               "mse needs an output for each number of a target, but the model has "
                               "%" PRId64 " and a target %" PRId64,
                               shape_columns(logits->shape), request->format.values);
    Value *values = builder_batch_input(builder, "values", BATCH_VALUES);
    builder->graph->loss = graph_squared_error(builder->graph, logits, labels, values, parameters);
    return true;
}

/* Smoothing is a regulariser, like dropout: in a score it would only be a handicap. */
static LossParameters loss_parameters(const Builder *builder)
{
    const ModelRequest *request = builder->request;
    return (LossParameters){builder->training ? (float)request->loss->label_smoothing : 0,
                            (float)(1 / (double)request->step_targets)};
}

static bool loss_build(Builder *builder, Value *logits, Error *err)
{
    const ModelRequest *request = builder->request;
    Value *labels = builder_batch_input(builder, "labels", BATCH_TARGETS);
    if (!(request->loss->type == LOSS_MSE ? build_squared_error : build_cross_entropy)(
            builder, logits, labels, loss_parameters(builder), err))
        return false;
    value_place(builder->graph->loss->out[0], "metrics", REGION_STATS, 0);
    return true;
}

static void build_outputs(Builder *builder, const Features *features)
{
    Graph *graph = builder->graph;
    Value *logits = features->values;
    if (features->embedding)
        logits = graph_matmul(graph, logits, features->embedding,
                              (MatmulParameters){.transpose_b = true});
    if (features->bias)
        logits = graph_bias(graph, logits, features->bias);
    value_place(graph_cast(graph, logits, TYPE_F32), "outputs", REGION_STATS, 0);
    builder->model->scores =
        features->embedding ? builder->model->signature.outputs : shape_elements(logits->shape);
}

bool loss_build_head(Builder *builder, const Features *features, Error *err)
{
    Graph *graph = builder->graph;
    if (builder->request->predicting) {
        build_outputs(builder, features);
        return true;
    }
    if (!features->embedding)
        return loss_build(builder, features->values, err);
    Value *labels = builder_batch_input(builder, "labels", BATCH_TARGETS);
    graph->loss = graph_vocabulary_loss(graph, features->values, features->embedding,
                                        features->bias, labels, loss_parameters(builder));
    value_place(graph->loss->out[0], "metrics", REGION_STATS, 0);
    return true;
}
