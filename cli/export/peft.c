/* A LoRA run's adapters alone, as the peft library saves them. */
#include "base/hub/reference.h"
#include "base/os/extensions.h"
#include "cli/export/exporter.h"
#include "cli/show/output.h"
#include "model/io/state_dict.h"

static bool check(const Job *job, Error *err)
{
    return job->model.has_lora ||
           refuse(err, "it was trained without model.lora, so it has no adapter; leave out --for");
}

static void add_once(json_t *list, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (strcmp(json_string_value(json_array_get(list, i)), text) == 0)
            return;
    json_array_append_new(list, json_text(text));
}

/* Whether each module whose name ends so has an adapter. */
static bool adapts_all(const Model *model, const char *ending)
{
    ScratchArena arena = {0};
    const char *glob = arena_format(&arena, "?(*.)%s.weight", ending);
    int modules = 0, adapted = 0;
    for (int w = 0; w < model->weight_count; w++)
        modules += glob_matches(glob, model->weights[w].name);
    for (int i = 0; i < model->lora.count; i++)
        adapted += glob_matches(glob, model->weights[model->lora.adapters[i].weight].name);
    return adapted == modules;
}

/* By the last part of a name, such as q_proj, where that selects no other module. */
static json_t *target_modules(const Model *model)
{
    json_t *list = json_array();
    for (int i = 0; i < model->lora.count; i++) {
        const char *module = model->lora.adapters[i].loaded_module;
        const char *dot = strrchr(module, '.');
        add_once(list, dot && adapts_all(model, dot + 1) ? dot + 1 : module);
    }
    return list;
}

/* The head's modules. peft takes `classifier` whole, even where it has modules of its own. */
static json_t *modules_to_save(Arena *arena, const Model *model)
{
    json_t *list = json_array();
    for (int w = 0; w < model->weight_count; w++) {
        const Weight *weight = &model->weights[w];
        if (weight->kind != WEIGHT_PARAMETER || weight->is_adapter)
            continue;
        const char *name = weight->name;
        const char *end =
            glob_matches("classifier.*", name) ? strchr(name, '.') : strrchr(name, '.');
        add_once(list, arena_format(arena, "%.*s", (int)(end - name), name));
    }
    return list;
}

static json_t *task_type(const Job *job)
{
    const ModelSettings *model = &job->recipe.model;
    if (!model_family(model)->transformers)
        return json_null();
    if (model->classes)
        return json_string("SEQ_CLS");
    return job->task->peft_type ? json_string(job->task->peft_type) : json_null();
}

/* A model of the Hub is named as from_pretrained takes it, with its commit apart. */
static void describe_base(json_t *config, Job *job)
{
    const char *path = job->recipe.model.weights.text;
    const char *reference = path ? hub_reference_of(&job->arena, path) : NULL;
    const char *name = reference ? reference + strlen("hf://") : path;
    const char *revision = reference ? strchr(name, '@') : NULL;
    if (revision) {
        json_object_set_new(config, "revision", json_string(revision + 1));
        name = arena_format(&job->arena, "%.*s", (int)(revision - name), name);
    }
    if (name)
        json_object_set_new(config, "base_model_name_or_path", json_text(name));
}

static json_t *describe(Job *job, const Model *model)
{
    const LoraSettings *lora = &job->recipe.model.lora;
    bool is_whole = lora->alpha == rint(lora->alpha);
    const JsonMember members[] = {
        {"peft_type", json_string("LORA")},
        {"task_type", task_type(job)},
        {"r", json_integer(lora->rank)},
        {"lora_alpha", is_whole ? json_integer((json_int_t)lora->alpha) : json_real(lora->alpha)},
        {"lora_dropout", json_real(lora->dropout)},
        {"bias", json_string("none")},
        {"fan_in_fan_out", json_boolean(model->lora.adapters[0].is_transposed)},
        {"target_modules", target_modules(model)},
        {"modules_to_save", model->lora.trains_head ? modules_to_save(&job->arena, model) : NULL},
        {"inference_mode", json_true()},
    };
    json_t *config = json_members(members, COUNT_OF(members));
    describe_base(config, job);
    return config;
}

/* peft takes the names that weights have in memory, which are not always those of their files. */
static Model as_loaded(Job *job)
{
    Model model = job->model;
    model.weights = arena_copy(&job->arena, model.weights, model.weight_count * sizeof(Weight));
    for (Weight *weight = model.weights; weight < model.weights + model.weight_count; weight++)
        weight->name = model_loaded_name(&job->arena, &job->recipe.model, weight->name);
    return model;
}

static bool export(Staging *staging, const ExportRequest *request, Error *err)
{
    Job *job = request->job;
    Model model = as_loaded(job);
    Folder folder = {.path = staging->path};
    const char *weights = folder_file(&job->arena, folder.path, FILE_ADAPTER);
    json_auto_t *metadata = json_pack("{s:s}", "format", "pt");
    if (!state_dict_save(&(uint64_t){0}, weights, &model, request->snapshot,
                         (Naming){.prefix = "base_model.model."}, metadata, NULL, err) ||
        !folder_write_json(&folder, FILE_ADAPTER_CONFIG, describe(job, &model), err))
        return false;
    bool has_tokenizer = folder_has(request->run_folder, FILE_TOKENIZER);
    if (has_tokenizer && !transformers_export_tokenizer(&folder, request, err))
        return false;
    if (!staging_publish(staging, FILE_ADAPTER, err))
        return false;
    printf("wrote %s%s%s%s in %s, for peft\n", FILE_ADAPTER, has_tokenizer ? ", " : " and ",
           FILE_ADAPTER_CONFIG, has_tokenizer ? " and the tokenizer" : "", staging->out);
    return true;
}

const Exporter peft_exporter = {"peft", .check = check, .export = export};
