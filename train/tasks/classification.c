/* One class for each sample, by the cross-entropy of the logits. */
#include "base/config/numeral.h"
#include "base/portable_math.h"
#include "train/job/job.h"
#include "train/tasks/loss.h"

#include <inttypes.h>
#include <math.h>

static bool check_data(const Job *job, Error *err)
{
    const DatasetInfo *data = dataset_info(job->dataset);
    int64_t present = 0, last = 0;
    for (int64_t i = 0; data->class_samples && i < data->classes; i++) {
        present += data->class_samples[i] > 0;
        last = data->class_samples[i] > 0 ? i : last;
    }
    if (present != 1)
        return true;
    ShortText name =
        data->class_names ? word_quoted(data->class_names[last]) : numeral_text((double)last);
    return settings_refuse(err, &job->recipe.data.origin, "train",
                           "every training sample has the one class %s, so there is nothing to "
                           "tell apart; give at least two classes, %s",
                           name.text,
                           data->class_names ? "each in a folder directly below this path"
                                             : "or for regression set loss.type: mse");
}

static void advise(Job *job)
{
    const DatasetInfo *data = dataset_info(job->dataset);
    int64_t outputs = job->model.meta.outputs;
    if (data->classes && outputs > data->classes)
        warnings_add(&job->warnings,
                     "the model has %" PRId64
                     " outputs, but the data's labels go up to only %" PRId64,
                     outputs, data->classes - 1);
    if (data->classes > 1 && !data->class_samples[0])
        warnings_add(&job->warnings, "no training sample has the label 0; labels count from 0");
}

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
    if (!loss_check_weight_count(settings, outputs, err))
        return false;
    float *weights = ARENA_NEW(builder->graph->arena, float, outputs);
    if (given.count == SETTING_BALANCED)
        balance(weights, builder->request);
    double largest = given.count == SETTING_BALANCED ? 1 : 0;
    for (int c = 0; c < given.count; c++)
        largest = fmax(largest, given.values[c]);
    if (largest == 0)
        return settings_refuse(err, &settings->origin, "class_weights",
                               "all are 0, which leaves nothing to learn; raise at least one");
    /* Scaling all weights leaves the mean unchanged. An exact power of two brings them near 1, so
     * that the fixed-point sum stays in range. */
    for (int c = 0; c < given.count; c++)
        weights[c] = (float)ldexp(given.values[c], -ilogb(largest));
    *value = builder_constant(builder, "class_weights", weights, outputs);
    return true;
}

static bool build_loss(Builder *builder, const ModelOutput *output, Error *err)
{
    const ModelRequest *request = builder->request;
    Graph *graph = builder->graph;
    Value *logits = output->values; /* [samples, classes] */
    int64_t outputs = shape_columns(logits->shape);
    ClassTargets targets = {.labels = builder_batch_input(builder, "labels")};
    /* With too few outputs, the caller refuses the labels by name. */
    bool is_weighted = request->loss->class_weights.count && outputs >= request->classes;
    if (is_weighted && !add_class_weights(&targets.weights, builder, outputs, err))
        return false;
    if (builder->training && request->format.mixes) {
        targets.labels_b = builder_batch_input(builder, "labels_b");
        targets.lambdas = builder_batch_input(builder, "lambdas");
    }
    loss_place(graph, graph_cross_entropy(graph, logits, targets, loss_parameters(builder)));
    if (builder->training)
        return true;
    /* The counts behind top-5 accuracy and each class's accuracy. */
    Value *scores = graph_class_scores(graph, logits, targets.labels);
    if (!scores)
        return refuse(err, "%s", graph->error.message);
    value_place(scores, "scores", REGION_STATS, CLASS_SCORES * sizeof(float));
    builder->model->eval_outputs = CLASS_SCORES + shape_elements(scores->shape);
    return true;
}

/* The output of class_scores. */
static void read_evaluation(Evaluation *evaluation, const ExactSum *sums, const Job *job,
                            Split split)
{
    (void)split;
    int64_t outputs = job->model.meta.outputs;
    evaluation->totals.top5_correct = exact_value(&sums[CLASS_SCORES]);
    const ExactSum *correct = &sums[CLASS_SCORES + 1];
    const ExactSum *all = correct + outputs;
    for (int64_t c = 0; evaluation->classes && c < outputs; c++)
        evaluation->classes[c] = (ClassCounts){.correct = (int64_t)exact_value(&correct[c]),
                                               .samples = (int64_t)exact_value(&all[c])};
}

/* Of the classes that rank below `after`, or with -1 of all. A tie goes to the lower class. */
static int64_t next_likeliest(const float *logits, int64_t classes, int64_t after)
{
    int64_t best = -1;
    for (int64_t c = 0; c < classes; c++) {
        bool is_below =
            after < 0 || logits[c] < logits[after] || (logits[c] == logits[after] && c > after);
        if (is_below && (best < 0 || logits[c] > logits[best]))
            best = c;
    }
    return best;
}

/* The argmax and its softmax probability, or with `top` lists of the likeliest classes. */
static int predict(PredictionColumn **fields, Arena *arena, const WeightsMeta *meta,
                   const float *logits, int64_t top)
{
    int64_t best = next_likeliest(logits, meta->outputs, -1);
    double sum = 0;
    for (int64_t c = 0; c < meta->outputs; c++)
        sum += portable_exp((double)logits[c] - logits[best]);
    int64_t most = smaller(larger(top, 1), meta->outputs);
    PredictionColumn *names = ARENA_NEW(arena, PredictionColumn, most);
    PredictionColumn *labels = ARENA_NEW(arena, PredictionColumn, most);
    PredictionColumn *probabilities = ARENA_NEW(arena, PredictionColumn, most);
    int count = 0;
    for (int64_t c = best; c >= 0 && count < most; c = next_likeliest(logits, meta->outputs, c)) {
        names[count].text = class_name(arena, meta, c);
        labels[count].number = (double)c;
        probabilities[count++].number = portable_exp((double)logits[c] - logits[best]) / sum;
    }
    const PredictionColumn one[] = {
        {"class", PREDICTED_TEXT, .text = names->text},
        {"label", PREDICTED_INDEX, .number = labels->number},
        {"probability", PREDICTED_PROBABILITY, .number = probabilities->number},
    };
    const PredictionColumn several[] = {
        {"classes", PREDICTED_TEXT, .items = names, .count = count},
        {"labels", PREDICTED_INDEX, .items = labels, .count = count},
        {"probabilities", PREDICTED_PROBABILITY, .items = probabilities, .count = count},
    };
    *fields = arena_copy(arena, top ? several : one, sizeof one);
    return COUNT_OF(one);
}

const Task classification_task = {
    .name = "classification",
    .loss = LOSS_CROSS_ENTROPY,
    .targets = &class_targets,
    .metrics = (const Metric *const[]){&loss_metric, &accuracy_metric, &top5_accuracy_metric,
                                       &auroc_metric, &f1_metric, &matthews_metric,
                                       &balanced_accuracy_metric, NULL},
    .check_data = check_data,
    .advise = advise,
    .build_loss = build_loss,
    .read_evaluation = read_evaluation,
    .lists_classes = true,
    .predict_options = "top",
    .predict = predict,
};
