/* Any number of classes for each sample, by the binary cross-entropy of each logit. */
#include "base/portable_math.h"
#include "train/tasks/loss.h"

#include <inttypes.h>

/* Balanced, a class's positives weigh as much in all as its negatives. */
static Value *positive_weights(Builder *builder)
{
    const ModelRequest *request = builder->request;
    Numbers given = request->loss->class_weights;
    float *weights = ARENA_NEW(builder->graph->arena, float, request->classes);
    for (int64_t c = 0; c < request->classes; c++) {
        double positives = (double)request->class_samples[c];
        double negatives = (double)request->counted_samples - positives;
        if (given.count != SETTING_BALANCED)
            weights[c] = (float)given.values[c];
        else
            weights[c] = positives > 0 && negatives > 0 ? (float)(negatives / positives) : 1;
    }
    return builder_constant(builder, "class_weights", weights, request->classes);
}

static bool build_loss(Builder *builder, const ModelOutput *output, Error *err)
{
    const ModelRequest *request = builder->request;
    Graph *graph = builder->graph;
    Value *logits = output->values; /* [samples, classes] */
    int64_t outputs = shape_columns(logits->shape);
    if (outputs != request->classes)
        return settings_refuse(
            err, &request->model->origin, NULL,
            "it has %s, but multilabel needs one for each class; give it %" PRId64,
            counted(outputs, "output").text, request->classes);
    bool is_weighted = request->loss->class_weights.count;
    if (is_weighted && !loss_check_weight_count(request->loss, outputs, err))
        return false;
    Value *weights = is_weighted ? positive_weights(builder) : NULL;
    Value *labels = builder_batch_input(builder, "labels");
    Value *values = builder_batch_input(builder, "values");
    loss_place(graph, graph_binary_cross_entropy(graph, logits, labels, values, weights,
                                                 loss_parameters(builder)));
    return true;
}

/* The best constant logit: the class's log-odds, as the loss weighs them. From 0, fine-tuning would
 * spend the pretrained features on learning that most classes are rare. */
static float head_bias(const Job *job, int64_t output)
{
    const DatasetInfo *data = dataset_info(job->dataset);
    Numbers weights = job->recipe.loss.class_weights;
    if (!data->class_samples || output >= data->classes || weights.count == SETTING_BALANCED)
        return 0;
    double positives = (double)data->class_samples[output];
    double negatives = (double)data->counted_samples - positives;
    if (weights.count)
        positives *= weights.values[output];
    return (float)portable_log((positives + 1) / (negatives + 1));
}

/* The classes whose probability is above one half. */
static int predict(PredictionColumn **fields, Arena *arena, const WeightsMeta *meta,
                   const float *logits, int64_t top)
{
    (void)top;
    PredictionColumn *names = ARENA_NEW(arena, PredictionColumn, meta->outputs);
    PredictionColumn *labels = ARENA_NEW(arena, PredictionColumn, meta->outputs);
    PredictionColumn *probabilities = ARENA_NEW(arena, PredictionColumn, meta->outputs);
    int count = 0;
    for (int64_t c = 0; c < meta->outputs; c++) {
        if (!(logits[c] > 0))
            continue;
        names[count].text = class_name(arena, meta, c);
        labels[count].number = (double)c;
        probabilities[count].number = 1 / (1 + portable_exp(-logits[c]));
        count++;
    }
    const PredictionColumn made[] = {
        {"classes", PREDICTED_TEXT, .items = names, .count = count},
        {"labels", PREDICTED_INDEX, .items = labels, .count = count},
        {"probabilities", PREDICTED_PROBABILITY, .items = probabilities, .count = count},
    };
    *fields = arena_copy(arena, made, sizeof made);
    return COUNT_OF(made);
}

const Task multilabel_task = {
    .name = "multilabel",
    .loss = LOSS_BINARY_CROSS_ENTROPY,
    .variant_of = &classification_task,
    .targets = &set_targets,
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &auroc_metric, &f1_metric,
                                       &f1_micro_metric, NULL},
    .lists_classes = true,
    .head_bias = head_bias,
    .build_loss = build_loss,
    .predict = predict,
};
