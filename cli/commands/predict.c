#include "cli/predict/predict.h"
#include "cli/recipe/pretrained.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"

#include <unistd.h>

static Predictor *const predictors[] = {
    [PREDICTS_COLUMNS] = predict_labels, [PREDICTS_TEXT] = predict_text};

/* Refuses an option that only other tasks heed. */
static bool check_options(const Task *task, const Arguments *arguments, Error *err)
{
    for (Option option = 0; option < OPTION_COUNT; option++) {
        const char *name = option_name(option);
        if (!arguments->option[option] || words_include(task->predict_options, name))
            continue;
        for (const Task *const *other = tasks + 1; *other; other++)
            if (words_include((*other)->predict_options, name))
                return refuse(err,
                              "--%s is for a task such as %s, and this one is %s; leave it out",
                              name, (*other)->name, task->name);
    }
    return true;
}

/* A text may have an equals sign too, but hardly right after a word that looks like a key. */
static bool is_override(const char *word)
{
    size_t key = strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_.[]");
    return key && word[key] == '=' && access(word, F_OK) != 0;
}

static bool predict(Job *job, Snapshot *snapshot, const Arguments *given, Error *err)
{
    Arguments arguments = *given;
    arguments.overrides = ARENA_NEW(&job->arena, const char *, given->override_count);
    arguments.override_count = 0;
    Texts inputs = {0, ARENA_NEW(&job->arena, const char *, given->override_count)};
    for (int i = 0; i < given->override_count; i++) {
        const char *word = given->overrides[i];
        if (is_override(word))
            arguments.overrides[arguments.override_count++] = word;
        else
            inputs.values[inputs.count++] = word;
    }
    if (!inputs.count)
        return refuse(err, "predict needs images, folders of them or .npy files after the run "
                           "folder, or for a model of text a text");
    if (given->option[OPTION_CSV] && given->option[OPTION_JSON])
        return refuse(err, "choose --csv or --json, not both");
    bool opened = subject_is_pretrained(given->subject)
                      ? pretrained_open(snapshot, job, &arguments, inputs, err)
                      : saved_open(snapshot, job, &arguments, inputs, NULL, err);
    if (!opened)
        return false;

    if (!check_options(job->task, given, err))
        return false;
    output_notes(stderr, &job->notes);
    output_warnings(&job->warnings);
    if (!predictors[job->task->prediction](job, snapshot, given, inputs, err))
        return false;
    if (given->option[OPTION_JSON])
        puts("\n]");
    return true;
}

static int perform(const Arguments *arguments)
{
    return saved_command(arguments, predict);
}

const Command predict_command = {
    .name = "predict",
    .usage = "DIR|WEIGHTS|RECIPE FILE|TEXT... [KEY=VALUE...] [--weights final|best|latest] [--csv "
             "| --json]",
    .summary = "Labels new samples, or answers, continues or fills in texts.",
    .details =
        "DIR is a run folder. WEIGHTS are a folder of timm or transformers, or hf://ORG/NAME. A\n"
        "RECIPE gives its model.weights.\n\n"
        "A FILE is an image, a folder of images, or a .npy or .npz file. The data that the\n"
        "run was trained on is not needed. Each line has a file, its class and the probability.\n\n"
        "A model of text takes texts, or files with one on each line. A classifier labels them,\n"
        "or the rows of tables; a masked language model fills in each <mask> or [MASK]; and a\n"
        "causal one answers in its chat format or, without one, continues the text.\n\n"
        "  --weights NAME    final, by default; best; or latest, the newest checkpoint\n"
        "  --csv             print CSV with a header\n"
        "  --json            print JSON, with all outputs, or each token's candidates\n"
        "  --top N           the likeliest classes; or candidates for each token, by default 5\n"
        "  --tokens N        the most to generate; by default 50, or 512 for an answer\n"
        "  --temperature T   above 0, draw tokens by `seed`; by default, take the likeliest\n"
        "  --top-k K         draw among the K likeliest, by default at a temperature of 1\n"
        "  --top-p P         likewise, among the likeliest whose probabilities add up to P\n"
        "  --system TEXT     the system message of a chat format\n"
        "  --raw             continue the text as it is, with no chat format\n",
    .subject = "a run folder, weights or a recipe",
    .takes_overrides = true,
    .takes_files = true,
    .options = {[OPTION_WEIGHTS] = true,
                [OPTION_CSV] = true,
                [OPTION_JSON] = true,
                [OPTION_TOP] = true,
                [OPTION_TOKENS] = true,
                [OPTION_TEMPERATURE] = true,
                [OPTION_TOP_K] = true,
                [OPTION_TOP_P] = true,
                [OPTION_SYSTEM] = true,
                [OPTION_RAW] = true},
    .perform = perform,
};
