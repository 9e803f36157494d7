#include "cli/sweep/inputs.h"

#include "base/os/extensions.h"
#include "base/os/files.h"

/* Returns whether the path is new. */
static bool remember(SweepInputs *inputs, const char *path)
{
    if (!inputs->paths)
        inputs->paths = json_object();
    return !json_object_get(inputs->paths, path) &&
           json_object_set_new_nocheck(inputs->paths, path, json_null()) == 0;
}

static void add_file(SweepInputs *inputs, DataFile file)
{
    if (!remember(inputs, file.path))
        return;
    file.path = arena_format(&inputs->arena, "%s", file.path);
    ARENA_APPEND(&inputs->arena, inputs->files, inputs->count, file);
}

void sweep_inputs_add_data(SweepInputs *inputs, const Dataset *dataset)
{
    ScratchArena arena = {0};
    int64_t count;
    const DataFile *files = dataset_files(&count, &arena, dataset);
    for (int64_t i = 0; i < count; i++)
        add_file(inputs, files[i]);
}

/* A file, or those of a folder that a model is made of. The trial's job has read them already. */
static void add_path(SweepInputs *inputs, const char *path)
{
    Error ignored;
    DataFile file = {.path = path};
    if (!path || !file_version_read(&file.version, path, &ignored))
        return;
    if (file.version.mode) {
        add_file(inputs, file);
        return;
    }
    FileNames names = {0};
    if (!remember(inputs, path) || !folder_list(&names, &inputs->arena, path, &ignored))
        return;
    for (int i = 0; i < names.count; i++) {
        file.path = arena_format(&inputs->arena, "%s/%s", path, names.names[i]);
        bool is_read = glob_matches("*.@(safetensors|json|txt)", names.names[i]);
        if (is_read && file_version_read(&file.version, file.path, &ignored))
            add_file(inputs, file);
    }
}

void sweep_inputs_add_model(SweepInputs *inputs, const Recipe *recipe)
{
    add_path(inputs, recipe->model.weights.text);
    add_path(inputs, recipe->data.tokenizer.path.text);
}

bool sweep_inputs_check(const SweepInputs *inputs, Error *err)
{
    for (int64_t i = 0; i < inputs->count; i++)
        if (!data_file_check(&inputs->files[i], err))
            return fail_within(err, "the sweep has stopped");
    return true;
}

void sweep_inputs_free(SweepInputs *inputs)
{
    json_decref(inputs->paths);
    arena_free(&inputs->arena);
}
