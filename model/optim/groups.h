/* Parameter groups: the factor of the learning rate and the weight decay that each weight has from
 * `optimizer.groups` and `lr.layer_decay`. */
#pragma once

#include "kernels/update.h"
#include "model/model.h"

typedef struct ParameterGroup {
    Origin origin;
    Texts weights;
    double lr_factor;
    double weight_decay; /* or SETTING_AUTO */
} ParameterGroup;

typedef struct ParameterGroups {
    int count;
    ParameterGroup *values;
} ParameterGroups;

extern const Section parameter_group_section;
extern const FieldType field_parameter_groups;

/* The first group that names the weight, or NULL. */
const ParameterGroup *groups_find(ParameterGroups groups, const Weight *weight);

/* Refuses a glob that names no weight, or only those that earlier groups have taken. */
bool groups_check(ParameterGroups groups, const Model *model, Error *err);

/* Gives each of the model's weights its depth for lr.layer_decay, from 0 at the input, and returns
 * the greatest. */
int groups_find_depths(int *depths, const Model *model, const Family *family);
