#include "cli/export/exporter.h"
#include "cli/predict/predict.h"
#include "cli/predict/prompts.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"
#include "model/io/config.h"
#include "train/launch.h"

#include <ctype.h>

enum { MOST_TOKENS = 1 << 20 };

typedef struct TextPrinter {
    const Arguments *arguments;
    Prompts prompts;
    GenerationRequest request;
} TextPrinter;

static const char *token_text(Arena *arena, const TextPrinter *printer, int32_t id)
{
    return tokenizer_decode(arena, printer->request.tokenizer, (Tokens){&id, 1});
}

static json_t *describe_prediction(Arena *arena, const TextPrinter *printer,
                                   TokenPrediction prediction)
{
    json_t *candidates = json_array();
    for (int64_t i = 0; i < printer->request.candidates; i++) {
        Candidate candidate = prediction.candidates[i];
        json_array_append_new(candidates,
                              json_pack("{s:i, s:o, s:o, s:o}", "id", candidate.id, "token",
                                        json_string(token_text(arena, printer, candidate.id)),
                                        "logit", json_number(candidate.logit), "probability",
                                        json_number(candidate.probability)));
    }
    return json_pack("{s:i, s:o}", "id", prediction.id, "candidates", candidates);
}

static void print_json(Arena *arena, const TextPrinter *printer, Prompt prompt,
                       const char *completed, const Generation *generation)
{
    json_t *ids = json_array();
    for (int64_t i = 0; i < prompt.tokens.count; i++)
        json_array_append_new(ids, json_integer(prompt.tokens.ids[i]));
    json_t *predictions = json_array();
    for (int64_t i = 0; i < generation->count; i++)
        json_array_append_new(predictions,
                              describe_prediction(arena, printer, generation->predictions[i]));
    output_json_entry(json_pack("{s:o, s:o, s:o, s:o}", "text", json_text(prompt.text), "ids", ids,
                                "completion", json_string(completed), "predictions", predictions),
                      printer->request.number);
}

static void print_csv(const TextPrinter *printer, Prompt prompt, const char *completed)
{
    if (!printer->request.number)
        puts("text,completion");
    output_csv_text(prompt.text);
    putchar(',');
    output_csv_text(completed);
    putchar('\n');
}

static void print_plain(Arena *arena, const TextPrinter *printer, const char *completed,
                        const Generation *generation, bool with_candidates)
{
    for (const char *at = completed; *at; at++)
        putchar(iscntrl((unsigned char)*at) && *at != '\n' && *at != '\t' ? '?' : *at);
    putchar('\n');
    for (int64_t i = 0; with_candidates && i < generation->count; i++) {
        for (int64_t c = 0; c < printer->request.candidates; c++) {
            Candidate candidate = generation->predictions[i].candidates[c];
            /* Quoted as JSON, a line feed is told from a question mark. */
            json_auto_t *token = json_string(token_text(arena, printer, candidate.id));
            fputs("  ", stdout);
            json_dumpf(token, stdout, JSON_ENCODE_ANY);
            printf(" %.4f", candidate.probability);
        }
        putchar('\n');
    }
}

static bool answer(Arena *arena, const TextPrinter *printer, Rank *rank, Error *err)
{
    const char *const *option = printer->arguments->option;
    Prompt prompt = printer->prompts.values[printer->request.number];
    Generation generation;
    if (!generation_make(&generation, arena, rank, prompt.tokens, &printer->request, err))
        return false;
    const char *completed = tokenizer_decode(arena, printer->request.tokenizer, generation.tokens);
    bool with_candidates = option[OPTION_TOP] || rank->job->task->prompting->shows_candidates;
    if (option[OPTION_JSON])
        print_json(arena, printer, prompt, completed, &generation);
    else if (option[OPTION_CSV])
        print_csv(printer, prompt, completed);
    else
        print_plain(arena, printer, completed, &generation, with_candidates);
    fflush(stdout);
    return true;
}

static bool predict(void *context, Rank *rank, Error *err)
{
    TextPrinter *printer = context;
    bool answered = true;
    for (int i = 0; answered && i < printer->prompts.count; i++) {
        ScratchArena arena = {0};
        printer->request.number = i;
        answered = answer(&arena, printer, rank, err);
    }
    return answered;
}

static bool read_options(GenerationRequest *request, const Arguments *arguments, const Model *model,
                         Error *err)
{
    *request = (GenerationRequest){.candidates = 5, .max_new_tokens = 50};
    bool read =
        option_count(&request->candidates, arguments, OPTION_TOP, INT32_MAX, err) &&
        option_count(&request->max_new_tokens, arguments, OPTION_TOKENS, MOST_TOKENS, err) &&
        option_amount(&request->temperature, arguments, OPTION_TEMPERATURE, err);
    request->candidates = smaller(request->candidates, model->meta.outputs);
    return read;
}

static bool check_tokenizer(const Tokenizer *tokenizer, const Job *job, const char *folder,
                            Error *err)
{
    if (!tokenizer)
        return refuse(err,
                      "%s has no tokenizer, as it was trained on tokens; copy the %s that made "
                      "them into it",
                      folder, FILE_TOKENIZER);
    const Prompting *prompting = job->task->prompting;
    bool fits = tokenizer_size(tokenizer) <= job->model.meta.outputs;
    return (fits && (!prompting->accepts || prompting->accepts(tokenizer))) ||
           refuse(err, "the %s in %s is not this model's; restore the one that it was trained with",
                  FILE_TOKENIZER, folder);
}

static bool open_tokenizer(Tokenizer **tokenizer, const Job *job, const char *folder, Error *err)
{
    if (job->is_pretrained && job->saved_tokenizer)
        return tokenizer_open(tokenizer, job->saved_tokenizer, err);
    return saved_tokenizer(tokenizer, folder, err);
}

bool predict_text(Job *job, Snapshot *snapshot, const Arguments *arguments, Texts words, Error *err)
{
    TextPrinter printer = {.arguments = arguments};
    const char *folder =
        job->is_pretrained ? config_folder(&job->arena, &job->recipe.model) : arguments->subject;
    Tokenizer *tokenizer = NULL;
    /* The run's own field says nothing of these files. */
    const char *field = arguments_override(arguments, "data.field") ? job->recipe.data.field : NULL;
    Run run = {job, .snapshot = snapshot, .observer = {&printer, .predict = predict}};
    bool ready =
        read_options(&printer.request, arguments, &job->model, err) &&
        open_tokenizer(&tokenizer, job, folder, err) &&
        check_tokenizer(tokenizer, job, folder, err) &&
        transformers_read_stops(&printer.request.stops, &job->arena, folder, tokenizer, err) &&
        prompts_read(&printer.prompts, &job->arena, words, field, tokenizer, job, err);
    printer.request.tokenizer = tokenizer;
    bool done = ready && launch_perform(&(Launch){0}, &run, err);
    tokenizer_free(tokenizer);
    return done;
}
