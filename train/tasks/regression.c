/* One or more numbers for each sample, by the mean squared error. */
#include "train/tasks/loss.h"
#include "train/tasks/task.h"

#include <inttypes.h>

static bool build_loss(Builder *builder, const ModelOutput *output, Error *err)
{
    const ModelRequest *request = builder->request;
    Graph *graph = builder->graph;
    Value *outputs = output->values; /* [samples, values] */
    if (shape_columns(outputs->shape) != request->format.values)
        return settings_refuse(err, &request->loss->origin, "type",
                               "mse needs an output for each number of a target, but the model has "
                               "%" PRId64 " and a target %" PRId64,
                               shape_columns(outputs->shape), request->format.values);
    Value *labels = builder_batch_input(builder, "labels");
    Value *values = builder_batch_input(builder, "values");
    loss_place(graph,
               graph_squared_error(graph, outputs, labels, values, loss_parameters(builder)));
    return true;
}

static int predict(PredictionColumn **fields, Arena *arena, const WeightsMeta *meta,
                   const float *outputs, int64_t top)
{
    (void)top;
    *fields = ARENA_NEW(arena, PredictionColumn, meta->outputs);
    for (int i = 0; i < meta->outputs; i++)
        (*fields)[i] = (PredictionColumn){meta->class_names ? class_name(arena, meta, i)
                                                            : arena_format(arena, "output_%d", i),
                                          PREDICTED_OUTPUT, .number = outputs[i]};
    return (int)meta->outputs;
}

const Task regression_task = {
    .name = "regression",
    .loss = LOSS_MSE,
    .variant_of = &classification_task,
    .targets = &value_targets,
    .metrics = (const Metric *const[]){&loss_metric, &mae_metric, &rmse_metric, &r2_metric,
                                       &pearson_metric, NULL},
    .null_metrics = (const Metric *const[]){&accuracy_metric, &top5_accuracy_metric, NULL},
    .lists_classes = true, /* an empty one, as its accuracies are null */
    .build_loss = build_loss,
    .predict = predict,
};
