/* The recipe's `loss` section, and the parts of a head that tasks share. */
#pragma once

#include "model/builder.h"
#include "train/job/job.h"

LossParameters loss_parameters(const Builder *builder);

/* Makes a node the graph's loss, with its sums at the start of the step's statistics. */
void loss_place(Graph *graph, Node *loss);

/* Refuses loss.class_weights that are neither balanced nor one for each output. */
bool loss_check_weight_count(const LossSettings *loss, int64_t outputs, Error *err);

/* The cross-entropy over a vocabulary, fused with the tied head's matmul. */
bool token_loss_check(const LossSettings *loss, Error *err);
bool token_loss_build(Builder *builder, const ModelOutput *output, Error *err);
void token_loss_read_evaluation(Evaluation *evaluation, const ExactSum *sums, const Job *job,
                                Split split);

/* Takes the place of a task's head when predicting: the logits in fp32, and no loss. */
bool outputs_build(Builder *builder, const ModelOutput *output, Error *err);
