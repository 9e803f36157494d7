#include "cli/export/exporter.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"
#include "model/io/config.h"

#include <errno.h>
#include <unistd.h>

static const char *const targets[] = {"torchvision", "timm", "transformers", NULL};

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

static bool export_run(Job *job, Snapshot *snapshot, const Arguments *arguments, Error *err)
{
    const char *out = arguments->option[OPTION_OUT];
    int target;
    if (!out)
        return refuse(err, "export needs --out, the folder to write");
    if (!option_choice(&target, arguments, OPTION_FOR, targets, 0, err) ||
        !check_destination(&job->arena, out, err) ||
        !saved_open(snapshot, job, arguments, (Texts){0}, err))
        return false;
    const Exporter *exporter = job_exporter(job);
    ExportRequest request = {job, snapshot, arguments->subject, arguments->option[OPTION_FOR]};
    if (request.library && !words_include(exporter->libraries, request.library))
        return refuse(err, "%s has no model of this type; leave out --for", request.library);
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
