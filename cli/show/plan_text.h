/* A job's plan, for people. */
#pragma once

#include "train/job/job.h"

#include <stdio.h>

/* A few lines: data, model, batch, rate, length, devices, memory. */
void plan_print(FILE *out, const Job *job);

void plan_print_layers(FILE *out, const Model *model);
/* The same table, for `plan --json` and summary.json. */
json_t *plan_layers_json(const Model *model);

/* One line for each node. After the memory stage, results show their offsets in the arena. */
void plan_print_graph(FILE *out, const char *stage, const Graph *graph);

/* Of one sample's forward and backward pass. */
double plan_sample_flops(const Job *job);
