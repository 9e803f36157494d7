#include "base/os/extensions.h"
#include "cli/export/exporter.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"
#include "model/io/config.h"
#include "model/io/merge.h"
#include "train/job/target_scales.h"

#include <errno.h>
#include <unistd.h>

static const char *const targets[] = {"torchvision", "timm", "transformers", "onnx", "peft", NULL};

static bool is_for(const Exporter *exporter, const Arguments *arguments)
{
    const char *library = arguments->option[OPTION_FOR];
    return library && words_include(exporter->libraries, library);
}

static const Exporter *choose_exporter(const Job *job, const Arguments *arguments)
{
    if (is_for(&peft_exporter, arguments))
        return &peft_exporter;
    return is_for(&onnx_exporter, arguments) ? &onnx_exporter : job_exporter(job);
}

static bool check_destination(Arena *arena, const char *out, const Arguments *arguments, Error *err)
{
    static const char *const peft_files[] = {FILE_ADAPTER,   FILE_ADAPTER_CONFIG,   FILE_RECIPE,
                                             FILE_TOKENIZER, FILE_TOKENIZER_CONFIG, NULL};
    static const char *const onnx_files[] = {FILE_ONNX, NULL};
    static const char *const library_files[] = {FILE_MODEL,     FILE_CONFIG,           FILE_RECIPE,
                                                FILE_TOKENIZER, FILE_TOKENIZER_CONFIG, NULL};
    bool for_onnx = is_for(&onnx_exporter, arguments);
    if (for_onnx && glob_matches("*.onnx", out) && !path_is_folder(out))
        return refuse(err, "--out names a folder, in which %s is written; leave out .onnx",
                      FILE_ONNX);
    if (glob_matches("*.@(onnx|gguf|safetensors|pt|pth|bin)", out) && !path_is_folder(out))
        return refuse(err,
                      "--out names a folder, in which a model is written as safetensors or, "
                      "with --for onnx, as ONNX; leave out %s",
                      path_suffix(out));
    if (staging_was_interrupted(out))
        return true;
    const char *const *files = is_for(&peft_exporter, arguments) ? peft_files : library_files;
    for (const char *const *file = for_onnx ? onnx_files : files; *file; file++) {
        if (access(folder_file(arena, out, *file), F_OK) == 0)
            return refuse(err, "%s already has a %s; choose another --out", out, *file);
        if (errno == ENOTDIR)
            return refuse(err, "%s is not a folder; choose another --out", out);
    }
    return true;
}

static bool check_model(const Job *job, const Arguments *arguments, Error *err)
{
    const Exporter *exporter = choose_exporter(job, arguments);
    const char *library = arguments->option[OPTION_FOR];
    if (library && !words_include(exporter->libraries, library))
        return refuse(err, "%s has no model of this type; leave out --for", library);
    return !exporter->check || exporter->check(job, err) ||
           fail_within(err, "%s", arguments->subject);
}

static bool export_run(Job *job, Snapshot *snapshot, const Arguments *arguments, Error *err)
{
    const char *out = arguments->option[OPTION_OUT];
    int target;
    if (!out)
        return refuse(err, "export needs --out, the folder to write");
    if (arguments->override_count > (arguments_override(arguments, "model.weights") != NULL))
        return refuse(err, "export writes the run as it is, and takes no KEY=VALUE but "
                           "model.weights, for a LoRA run whose base has moved");
    job->forward_only = true;
    job->skips_base = is_for(&peft_exporter, arguments);
    if (!option_choice(&target, arguments, OPTION_FOR, targets, 0, err) ||
        !check_destination(&job->arena, out, arguments, err) ||
        !saved_open(snapshot, job, arguments, (Texts){0}, check_model, err))
        return false;
    if (job->model.has_lora && !job->skips_base)
        merge_adapters(&job->model, snapshot);
    if (!target_scales_fold(snapshot, &job->model, err))
        return fail_within(err, "%s", arguments->subject);
    const Exporter *exporter = choose_exporter(job, arguments);
    ExportRequest request = {job, snapshot, arguments->subject, arguments->option[OPTION_FOR]};
    Staging staging;
    bool exported = staging_open(&staging, out, err) && exporter->export(&staging, &request, err);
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
    .usage = "DIR --out FOLDER [--for torchvision|timm|onnx|peft] [--weights final|best|latest]",
    .summary = "Writes a run's weights for torchvision, timm or transformers, or as ONNX.",
    .details =
        "The folder has model.safetensors, and a config.json with the classes and how to prepare\n"
        "an image. torchvision's MNASNet takes only a dictionary with its version, so there use\n"
        "`state = model.state_dict(); state.update(load_file(...))`. A language model's folder is\n"
        "for from_pretrained, and has its tokenizer too. So is that of an image model which came "
        "from\n"
        "transformers, with its preprocessor_config.json.\n\n"
        "With --for onnx, a model of images or tables becomes one file, model.onnx, which needs\n"
        "none of those libraries. It takes normalised float32 samples, channels first, in batches\n"
        "of any size. Its metadata has the task, the preprocessing and the class names.\n\n"
        "A LoRA run's adapters are merged into their base weights. With --for peft they are "
        "written\n"
        "alone, for PeftModel.from_pretrained. If the base has moved, add model.weights=PATH.\n\n"
        "  --out FOLDER     where to write\n"
        "  --for LIBRARY    onnx; peft; or whose names an image model gets: torchvision, by "
        "default,\n"
        "                   or timm\n"
        "  --weights NAME   final, by default; best; or latest, the newest checkpoint\n",
    .subject = "a run folder",
    .takes_overrides = true,
    .options = {[OPTION_OUT] = true, [OPTION_FOR] = true, [OPTION_WEIGHTS] = true},
    .perform = perform,
};
