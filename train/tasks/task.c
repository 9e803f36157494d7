#include "train/tasks/task.h"

#include "model/families/family.h"

#include <string.h>

#define NAME(name) #name,
#define ROW(name) &name##_task,
const char *const task_names[] = {"auto", TASKS(NAME) NULL};
const Task *const tasks[] = {NULL, TASKS(ROW) NULL};

static bool is_kind_of(const Task *task, const char *name)
{
    const Task *usual = task->variant_of ? task->variant_of : task;
    return strcmp(usual->name, name) == 0;
}

static bool suits(const Task *task, const ModelSettings *model)
{
    const Family *family = model_family(model);
    return is_kind_of(task, family->default_task) ||
           (family_classifies_text(family) && is_kind_of(task, classification_task.name));
}

const Task *task_infer(const ModelSettings *model, const LossSettings *loss,
                       const DataSettings *data)
{
    const Family *family = model_family(model);
    bool classifies = family_classifies_text(family) && data_states_labels(data);
    const char *kind = classifies ? classification_task.name : family->default_task;
    /* Several columns of labels cannot be one class. */
    bool is_one_class =
        is_kind_of(&classification_task, kind) && loss->type == classification_task.loss;
    if (is_one_class && data->columns.label.count > 1)
        return &multilabel_task;
    const Task *usual = NULL;
    for (const Task *const *row = tasks + 1; *row; row++) {
        if (is_kind_of(*row, kind) && (*row)->loss == loss->type)
            return *row;
        if (is_kind_of(*row, kind) && !usual)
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
                  const DataSettings *data, const Origin *recipe, Arena *arena, Error *err)
{
    const Task *task = tasks[*choice] ? tasks[*choice] : task_infer(model, loss, data);
    while (tasks[*choice] != task)
        ++*choice;
    if (!suits(task, model))
        return refuse_model(task, model, recipe, arena, err);
    return resolve_loss(loss, task, err) && (!task->check_loss || task->check_loss(loss, err));
}

/* The task that alone heeds this key of `data`, if it is another than `task`; or NULL. */
static const Task *other_owner(const Task *task, const char *key)
{
    const Task *const *owner = tasks + 1;
    while (*owner && !words_include((*owner)->data_keys, key))
        owner++;
    return words_include(task->data_keys, key) ? NULL : *owner;
}

const char *task_unsuited_keys(Arena *arena, const Task *task)
{
    const char *keys = "";
    for (int i = 0; i < data_section.field_count; i++)
        if (other_owner(task, data_section.fields[i].key))
            keys = arena_format(arena, "%sdata.%s ", keys, data_section.fields[i].key);
    const char *loss = section_find(&loss_section, "type")->choices[task->loss];
    for (int i = 0; i < loss_section.field_count; i++)
        if (!field_applies(&loss_section.fields[i], loss))
            keys = arena_format(arena, "%sloss.%s ", keys, loss_section.fields[i].key);
    return keys;
}

bool task_check_data_keys(const Task *task, const DataSettings *data, Arena *arena, Error *err)
{
    for (int i = 0; i < data_section.field_count; i++) {
        const Field *field = &data_section.fields[i];
        const Task *owner = other_owner(task, field->key);
        if (!owner || !settings_given(&data->origin, field->key))
            continue;
        /* Every run's recipe.yaml states the default. */
        const Item *value = field->type->write((const char *)data + field->offset, field, arena);
        if (!field->default_text || strcmp(item_line(arena, value), field->default_text) != 0)
            return settings_refuse(err, &data->origin, field->key,
                                   "it applies only to the task %s, and this one is %s; leave this "
                                   "key out, or set it to null",
                                   owner->name, task->name);
    }
    return true;
}
