#include "cli/export/caveats.h"
#include "cli/export/language_files.h"
#include "cli/export/staging.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"
#include "data/sources/resize.h"
#include "model/io/config.h"
#include "model/io/timm_config.h"
#include "model/io/weights.h"

#include <errno.h>
#include <unistd.h>

enum { FOR_TORCHVISION, FOR_TIMM, FOR_TRANSFORMERS };
static const char *const targets[] = {"torchvision", "timm", "transformers", NULL};

static json_t *per_channel(Numbers numbers, int64_t channels)
{
    json_t *list = json_array();
    for (int64_t c = 0; c < channels; c++)
        json_array_append_new(list, json_real(numbers.values[numbers.count == 1 ? 0 : c]));
    return list;
}

/* How to prepare an input, under the names of timm's pretrained_cfg. */
static json_t *describe_input(const Job *job, bool for_timm)
{
    static const char *const crop_modes[] = {
        [RESIZE_CROP] = "center", [RESIZE_PAD] = "border", [RESIZE_STRETCH] = "squash"};
    const DataSettings *data = &job->recipe.data;
    Shape input = job->model.meta.input;
    int64_t channels = shape_columns(input);
    json_t *size = json_pack("[I]", (json_int_t)channels);
    for (int i = 0; i < input.rank - 1; i++)
        json_array_append_new(size, json_integer(input.dims[i]));
    /* By these two, timm adapts the weights to other classes or channels. It takes the first
     * convolution that it is told of to be for RGB. */
    const TimmFamily *timm = model_family(&job->recipe.model)->timm;
    const JsonMember members[] = {
        {"input_size", size},
        {"interpolation",
         json_string(data->interpolation == INTERPOLATION_BICUBIC ? "bicubic" : "bilinear")},
        {"crop_pct", json_real(data->crop_fraction > 0 ? data->crop_fraction : 1)},
        {"crop_mode", json_string(crop_modes[data->resize])},
        {"mean", per_channel(data->normalize.mean, channels)},
        {"std", per_channel(data->normalize.std, channels)},
        {"num_classes", json_integer(job->model.meta.outputs)},
        {"first_conv",
         for_timm && channels == 3 ? json_string(timm->first_conv.mapped_name) : NULL},
        {"classifier", for_timm ? json_string(timm->head.mapped_name) : NULL},
    };
    return json_members(members, COUNT_OF(members));
}

static json_t *describe(Job *job, const char *architecture)
{
    const WeightsMeta *meta = &job->model.meta;
    json_t *names = meta->class_names ? json_array() : NULL;
    for (int64_t c = 0; names && c < meta->outputs; c++)
        json_array_append_new(names, json_text(class_name(&job->arena, meta, c)));
    json_int_t channels = shape_columns(meta->input);
    const JsonMember members[] = {
        {"architecture", architecture ? json_string(architecture) : NULL},
        {"model_args",
         architecture && channels != 3 ? json_pack("{s:I}", "in_chans", channels) : NULL},
        {"num_classes", json_integer(meta->outputs)},
        {"label_names", names},
        {"pretrained_cfg", describe_input(job, architecture != NULL)},
    };
    return json_members(members, COUNT_OF(members));
}

static bool check_destination(Arena *arena, const char *out, Error *err)
{
    static const char *const files[] = {FILE_MODEL, FILE_CONFIG, FILE_RECIPE, FILE_TOKENIZER,
                                        FILE_TOKENIZER_CONFIG};
    if (staging_was_interrupted(out))
        return true;
    for (int i = 0; i < COUNT_OF(files); i++) {
        if (access(folder_file(arena, out, files[i]), F_OK) == 0)
            return refuse(err, "%s already has a %s; choose another --out", out, files[i]);
        if (errno == ENOTDIR)
            return refuse(err, "%s is not a folder; choose another --out", out);
    }
    return true;
}

static bool write_weights(Job *job, const Snapshot *snapshot, const Folder *folder, bool for_timm,
                          Error *err)
{
    uint64_t fingerprint;
    return weights_save(&fingerprint, folder_file(&job->arena, folder->path, FILE_MODEL),
                        &job->model, snapshot, for_timm, err);
}

static bool export_language_model(Staging *staging, Job *job, Snapshot *snapshot,
                                  const Arguments *arguments, Error *err)
{
    Folder folder = {.path = staging->path};
    Tokenizer *tokenizer;
    bool written = saved_tokenizer(&tokenizer, arguments, err) &&
                   write_weights(job, snapshot, &folder, false, err) &&
                   language_files_write(&folder, arguments->subject, job, tokenizer, err) &&
                   staging_publish(staging, FILE_MODEL, err);
    if (written)
        printf("wrote %s%s%s%s in %s, for transformers\n", FILE_MODEL, tokenizer ? ", " : " and ",
               FILE_CONFIG, tokenizer ? " and the tokenizer" : "", staging->out);
    tokenizer_free(tokenizer);
    return written;
}

static bool has_key_map(const Model *model)
{
    for (int w = 0; w < model->weight_count; w++)
        if (strcmp(model->weights[w].name, model->weights[w].mapped_name) != 0)
            return true;
    return false;
}

static bool export_classifier(Staging *staging, Job *job, Snapshot *snapshot, int target,
                              Error *err)
{
    const ModelSettings *model = &job->recipe.model;
    const char *architecture = timm_architecture(model);
    if (target == FOR_TIMM && !architecture)
        return refuse(err, "timm has no model of this type, stem and width; leave out --for");
    /* timm also loads an export for torchvision where both have the same names. */
    if (target != FOR_TIMM && has_key_map(&job->model))
        architecture = NULL;

    Folder folder = {.path = staging->path};
    if (!write_weights(job, snapshot, &folder, target == FOR_TIMM, err) ||
        !folder_write_json(&folder, FILE_CONFIG, describe(job, architecture), err) ||
        !staging_publish(staging, FILE_MODEL, err))
        return false;
    printf("wrote %s and %s in %s, for %s%s%s\n", FILE_MODEL, FILE_CONFIG, staging->out,
           model_family(model)->timm ? targets[target] : "a PyTorch Sequential",
           architecture ? "; timm calls it " : "", architecture ? architecture : "");
    export_print_caveats(job);
    return true;
}

static bool export_run(Job *job, Snapshot *snapshot, const Arguments *arguments, Error *err)
{
    const char *out = arguments->option[OPTION_OUT];
    int target;
    if (!out)
        return refuse(err, "export needs --out, the folder to write");
    if (!option_choice(&target, arguments, OPTION_FOR, targets, FOR_TORCHVISION, err) ||
        !check_destination(&job->arena, out, err) ||
        !saved_open(snapshot, job, arguments, NULL, 0, err))
        return false;
    bool is_language_model = model_family(&job->recipe.model)->transformers;
    if (arguments->option[OPTION_FOR] && is_language_model != (target == FOR_TRANSFORMERS))
        return refuse(err, "%s has no model of this type; leave out --for", targets[target]);
    Staging staging;
    bool exported = staging_open(&staging, out, err);
    if (exported)
        exported = is_language_model
                       ? export_language_model(&staging, job, snapshot, arguments, err)
                       : export_classifier(&staging, job, snapshot, target, err);
    if (exported)
        output_notes(stdout, &job->notes);
    staging_close(&staging);
    return exported;
}

static int perform(const Arguments *arguments)
{
    return saved_command(arguments, export_run);
}

const Command export_command = {
    .name = "export",
    .usage = "DIR --out FOLDER [--for torchvision|timm] [--weights final|best|latest]",
    .summary = "Writes a run's weights as a folder that torchvision, timm or transformers loads.",
    .details =
        "The folder has model.safetensors, and a config.json with the classes and how to prepare\n"
        "an image. torchvision's MNASNet takes only a dictionary with its version, so there use\n"
        "`state = model.state_dict(); state.update(load_file(...))`. A language model's folder is\n"
        "for from_pretrained, and has its tokenizer too.\n\n"
        "  --out FOLDER     where to write\n"
        "  --for LIBRARY    for an image model, whose names to use: torchvision, by default, or "
        "timm\n"
        "  --weights NAME   final, by default; best; or latest, the newest checkpoint\n",
    .subject = "a run folder",
    .options = BIT(OPTION_OUT) | BIT(OPTION_FOR) | BIT(OPTION_WEIGHTS),
    .perform = perform,
};
