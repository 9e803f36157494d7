#include "train/tasks/task.h"

#include "data/sources/source.h"
#include "model/families/family.h"

#include <string.h>

#define NAME(name) #name,
#define ROW(name) &name##_task,
const char *const task_names[] = {"auto", TASKS(NAME) NULL};
const Task *const tasks[] = {NULL, TASKS(ROW) NULL};

static bool suits(const Task *task, const ModelSettings *model)
{
    const Task *usual = task->variant_of ? task->variant_of : task;
    return strcmp(usual->name, model_family(model)->default_task) == 0;
}

const Task *task_infer(const ModelSettings *model, const LossSettings *loss)
{
    const Task *usual = NULL;
    for (const Task *const *row = tasks + 1; *row; row++) {
        if (suits(*row, model) && (*row)->loss == loss->type)
            return *row;
        if (suits(*row, model) && !usual)
            usual = *row;
    }
    return usual;
}

static bool refuse_model(const Task *task, const ModelSettings *model, const Origin *recipe,
                         Arena *arena, Error *err)
{
    const char *suitable[COUNT_OF(tasks)] = {0};
    int count = 0;
    for (const Task *const *row = tasks + 1; *row; row++)
        if (suits(*row, model))
            suitable[count++] = (*row)->name;
    return settings_refuse(err, recipe, "task",
                           "%s cannot be trained for %s; use %s, or another model.type",
                           model_types[model->type], task->name, words_joined(arena, suitable));
}

static bool resolve_loss(LossSettings *loss, const Task *task, Error *err)
{
    const char *const *types = section_find(&loss_section, "type")->choices;
    const char *needed = types[task->loss];
    if (loss->type != task->loss && settings_given(&loss->origin, "type"))
        return settings_refuse(
            err, &loss->origin, "type",
            "it is %s, but the task %s needs %s; use that, or leave this key out",
            types[loss->type], task->name, needed);
    /* The section was read for the default type, so keys of that type alone have slipped in. */
    for (int i = 0; loss->type != task->loss && i < loss_section.field_count; i++) {
        const Field *field = &loss_section.fields[i];
        if (!field_applies(field, needed) && settings_given(&loss->origin, field->key))
            return settings_refuse(
                err, &loss->origin, field->key,
                "it applies only to %s, and the task %s uses %s; remove this key",
                types[loss->type], task->name, needed);
    }
    loss->type = task->loss;
    return true;
}

bool task_resolve(Choice *choice, LossSettings *loss, const ModelSettings *model,
                  const Origin *recipe, Arena *arena, Error *err)
{
    const Task *task = tasks[*choice] ? tasks[*choice] : task_infer(model, loss);
    while (tasks[*choice] != task)
        ++*choice;
    if (!suits(task, model))
        return refuse_model(task, model, recipe, arena, err);
    return resolve_loss(loss, task, err) && (!task->check_loss || task->check_loss(loss, err));
}

bool task_check_source(const Task *task, const DataSettings *data, const ModelSettings *model,
                       Arena *arena, Error *err)
{
    const char *type = model_types[model->type];
    bool takes_tokens = task->targets->tokenizer;
    if (takes_tokens == (data_source(data)->modality == &token_modality))
        return true;
    if (takes_tokens)
        return settings_refuse(err, &data->origin, "format",
                               "%s learns from text; use text, tokens or synthetic_tokens", type);
    return settings_refuse(err, &model->origin, "type", "%s takes no text; use %s", type,
                           family_list(arena, INPUT_TOKENS, ", ", " or "));
}
