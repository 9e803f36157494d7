#include "train/tasks/loss.h"

#include <inttypes.h>

static const char *const types[] = {[LOSS_CROSS_ENTROPY] = "cross_entropy",
                                    [LOSS_MSE] = "mse",
                                    [LOSS_BINARY_CROSS_ENTROPY] = "binary_cross_entropy",
                                    NULL};

static const Field fields[] = {
    {FIELD(LossSettings, type), .default_text = "cross_entropy", .choices = types,
     .help =
         "The loss, which is averaged over a global batch's targets. With mse, the labels are "
         "numbers: one for each output of the model. With binary_cross_entropy, they are a 0 or "
         "1 for each."},
    {FIELD(LossSettings, label_smoothing), .default_text = "0", .min = {CLOSED, 0},
     .max = {CLOSED, 1}, .only = "cross_entropy",
     .help = "The part of each target that is spread over all classes. Validation leaves it out."},
    {FIELD(LossSettings, class_weights), .word = "balanced", .min = {CLOSED, 0},
     .max = {CLOSED, 1e6}, .only = "cross_entropy binary_cross_entropy",
     .help = "A weight for each class, as in PyTorch: the loss is the weighted mean, in evaluation "
             "too. balanced gives each class of the training set the same total. With "
             "binary_cross_entropy it is PyTorch's pos_weight, and balanced is a class's negatives "
             "over its positives."},
};

const Section loss_section = {"loss", "What is minimised.", SECTION(LossSettings, fields),
                              .shorthand = "type"};

/* Label smoothing is a regulariser, like dropout, so evaluation leaves it out. */
LossParameters loss_parameters(const Builder *builder)
{
    const ModelRequest *request = builder->request;
    return (LossParameters){builder->training ? (float)request->loss->label_smoothing : 0,
                            (float)(1 / (double)request->step_targets)};
}

void loss_place(Graph *graph, Node *loss)
{
    graph->loss = loss;
    value_place(loss->out[0], "metrics", REGION_STATS, 0);
}

bool loss_check_weight_count(const LossSettings *loss, int64_t outputs, Error *err)
{
    int count = loss->class_weights.count;
    return count == SETTING_BALANCED || count == outputs ||
           settings_refuse(err, &loss->origin, "class_weights",
                           "it has %d weights, but the model has %" PRId64
                           " outputs; give one for each, or balanced",
                           count, outputs);
}

bool token_loss_check(const LossSettings *loss, Error *err)
{
    return !loss->class_weights.count ||
           settings_refuse(err, &loss->origin, "class_weights",
                           "a language model weighs all tokens alike; remove this key");
}

bool token_loss_build(Builder *builder, const ModelOutput *output, Error *err)
{
    (void)err;
    Graph *graph = builder->graph;
    Value *labels = builder_batch_input(builder, "labels");
    loss_place(graph, graph_vocabulary_loss(graph, output->values, output->embedding, output->bias,
                                            labels, loss_parameters(builder)));
    return true;
}

void token_loss_read_evaluation(Evaluation *evaluation, const ExactSum *sums, const Job *job,
                                Split split)
{
    (void)sums;
    const DatasetInfo *data = dataset_info(job->dataset);
    evaluation->totals.target_bytes = data->text.target_bytes[split];
    evaluation->samples = data->samples[split];
    evaluation->targets_key = "targets";
    evaluation->targets_noun = "token";
}

bool outputs_build(Builder *builder, const ModelOutput *output, Error *err)
{
    (void)err;
    Graph *graph = builder->graph;
    Value *logits = output->values;
    if (output->embedding)
        logits =
            graph_matmul(graph, logits, output->embedding, (MatmulParameters){.transpose_b = true});
    if (output->bias)
        logits = graph_bias(graph, logits, output->bias);
    value_place(graph_cast(graph, logits, TYPE_F32), "outputs", REGION_STATS, 0);
    builder->model->eval_outputs =
        output->embedding ? builder->model->meta.outputs : shape_elements(logits->shape);
    return true;
}
