#include "base/os/extensions.h"
#include "cli/export/exporter.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"
#include "model/io/config.h"

#include <errno.h>
#include <unistd.h>

static const char *const targets[] = {"torchvision", "timm", "transformers", "onnx", NULL};

static bool is_for_onnx(const Arguments *arguments)
{
    const char *library = arguments->option[OPTION_FOR];
    return library && words_include(onnx_exporter.libraries, library);
}

static const Exporter *choose_exporter(const Job *job, const Arguments *arguments)
{
    return is_for_onnx(arguments) ? &onnx_exporter : job_exporter(job);
}

static bool check_destination(Arena *arena, const char *out, bool for_onnx, Error *err)
{
    static const char *const onnx_files[] = {FILE_ONNX, NULL};
    static const char *const library_files[] = {FILE_MODEL,     FILE_CONFIG,           FILE_RECIPE,
                                                FILE_TOKENIZER, FILE_TOKENIZER_CONFIG, NULL};
    if (for_onnx && glob_matches("*.onnx", out) && !path_is_folder(out))
        return refuse(err, "--out names a folder, in which %s is written; leave out .onnx",
                      FILE_ONNX);
    if (staging_was_interrupted(out))
        return true;
    for (const char *const *file = for_onnx ? onnx_files : library_files; *file; file++) {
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
    job->forward_only = true;
    if (!option_choice(&target, arguments, OPTION_FOR, targets, 0, err) ||
        !check_destination(&job->arena, out, is_for_onnx(arguments), err) ||
        !saved_open(snapshot, job, arguments, (Texts){0}, check_model, err))
        return false;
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
    .usage = "DIR --out FOLDER [--for torchvision|timm|onnx] [--weights final|best|latest]",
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
        "  --out FOLDER     where to write\n"
        "  --for LIBRARY    onnx; or whose names an image model gets: torchvision, by default, or "
        "timm\n"
        "  --weights NAME   final, by default; best; or latest, the newest checkpoint\n",
    .subject = "a run folder",
    .options = BIT(OPTION_OUT) | BIT(OPTION_FOR) | BIT(OPTION_WEIGHTS),
    .perform = perform,
};
