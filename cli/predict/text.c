#include "cli/export/exporter.h"
#include "cli/predict/predict.h"
#include "cli/predict/prompts.h"
#include "cli/predict/stream.h"
#include "cli/run/saved.h"
#include "cli/show/output.h"
#include "model/io/config.h"

enum { USUAL_CANDIDATES = 5, CONTINUATION_TOKENS = 50, ANSWER_TOKENS = 512, MOST_TOKENS = 1 << 20 };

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
                      printer->request.sampling.prompt);
}

static void print_csv(const TextPrinter *printer, Prompt prompt, const char *completed)
{
    if (!printer->request.sampling.prompt)
        puts("text,completion");
    output_csv_text(prompt.text);
    putchar(',');
    output_csv_text(completed);
    putchar('\n');
}

static void print_candidates(Arena *arena, const TextPrinter *printer, const Generation *generation)
{
    for (int64_t i = 0; printer->request.candidates && i < generation->count; i++) {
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

static bool answer(const TextPrinter *printer, Inference *inference, Error *err)
{
    ScratchArena arena = {0};
    const char *const *option = printer->arguments->option;
    GenerationRequest request = printer->request;
    Prompt prompt = printer->prompts.values[request.sampling.prompt];
    TextStream stream = {.detokenizer.tokenizer = request.tokenizer};
    if (!option[OPTION_JSON] && !option[OPTION_CSV]) {
        request.grew = text_stream_print;
        request.context = &stream;
    }
    Generation generation;
    if (!generation_make(&generation, &arena, inference, prompt.tokens, &request, err))
        return false;
    const char *completed = tokenizer_decode(&arena, request.tokenizer, generation.tokens);
    if (option[OPTION_JSON]) {
        print_json(&arena, printer, prompt, completed, &generation);
    } else if (option[OPTION_CSV]) {
        print_csv(printer, prompt, completed);
    } else {
        text_stream_end(&stream, generation.tokens);
        print_candidates(&arena, printer, &generation);
    }
    fflush(stdout);
    if (request.is_chat && !option[OPTION_TOKENS] && generation.tokens.count == ANSWER_TOKENS)
        fprintf(stderr, "cut      answer %u, at %d tokens; --tokens allows more\n",
                request.sampling.prompt + 1, ANSWER_TOKENS);
    return true;
}

static bool answer_all(TextPrinter *printer, Snapshot *snapshot, Error *err)
{
    GenerationRequest *request = &printer->request;
    int64_t longest = 0;
    for (int i = 0; i < printer->prompts.count; i++)
        longest = larger(longest, printer->prompts.values[i].tokens.count);
    Inference *inference;
    bool answered = inference_open(&inference, request->job, snapshot,
                                   generation_limits(request, longest), err);
    for (int i = 0; answered && i < printer->prompts.count; i++) {
        request->sampling.prompt = i;
        answered = answer(printer, inference, err);
    }
    inference_close(inference);
    return answered;
}

static bool read_sampling(Sampling *sampling, const Arguments *arguments, uint64_t seed, Error *err)
{
    const char *top_p = arguments->option[OPTION_TOP_P];
    bool draws = top_p || arguments->option[OPTION_TOP_K];
    *sampling = (Sampling){.temperature = draws, .top_p = 1, .seed = seed};
    if (!option_amount(&sampling->top_p, arguments, OPTION_TOP_P, err) || sampling->top_p > 1)
        return refuse(err, "--top-p: expected a number from 0 to 1, not %s",
                      word_quoted(top_p).text);
    return option_count(&sampling->top_k, arguments, OPTION_TOP_K, INT32_MAX, err) &&
           option_amount(&sampling->temperature, arguments, OPTION_TEMPERATURE, err);
}

static bool read_options(GenerationRequest *request, const Arguments *arguments, Error *err)
{
    const Job *job = request->job;
    bool shows_candidates =
        arguments->option[OPTION_JSON] || job->task->prompting->shows_candidates;
    request->candidates = shows_candidates ? USUAL_CANDIDATES : 0;
    request->max_new_tokens = request->is_chat ? ANSWER_TOKENS : CONTINUATION_TOKENS;
    bool read =
        option_count(&request->candidates, arguments, OPTION_TOP, INT32_MAX, err) &&
        option_count(&request->max_new_tokens, arguments, OPTION_TOKENS, MOST_TOKENS, err) &&
        read_sampling(&request->sampling, arguments, job->recipe.seed, err);
    request->candidates = smaller(request->candidates, job->model.meta.outputs);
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

/* A run on plain text continues texts, even if the weights that it started from had a template. */
static bool has_chat_format(const Job *job, const Tokenizer *tokenizer)
{
    const ChatFormat *format = &job->recipe.data.chat_format;
    bool is_stated = format->type != CHAT_AUTO || format->user || format->assistant;
    return job->task->prompting->decodes &&
           (is_stated || (job->is_pretrained && tokenizer_chat_template(tokenizer)));
}

static bool read_chat(PromptOptions *options, GenerationRequest *request, Job *job,
                      const Arguments *arguments, Error *err)
{
    ChatFormat *format = &job->recipe.data.chat_format;
    const char *raw = arguments->option[OPTION_RAW];
    options->system = arguments->option[OPTION_SYSTEM];
    request->is_chat = !raw && has_chat_format(job, request->tokenizer);
    if (!request->is_chat)
        return !options->system || refuse(err, "--system needs a chat format, and %s; leave it out",
                                          raw ? "--raw uses none" : "this model has none");
    if (!chat_format_resolve(format, request->tokenizer, &job->arena, err)) {
        error_append(err, "to continue the text as it is, add --raw");
        return false;
    }
    options->chat = format;
    Tokens stops = request->stops;
    int32_t *ids = ARENA_NEW(&job->arena, int32_t, stops.count + 1);
    memcpy(ids, stops.ids, stops.count * sizeof *ids);
    ids[stops.count] = chat_format_end_token(format, request->tokenizer);
    request->stops = (Tokens){ids, stops.count + 1};
    return true;
}

static bool prepare(TextPrinter *printer, Job *job, const char *folder, Texts words, Error *err)
{
    const Arguments *arguments = printer->arguments;
    GenerationRequest *request = &printer->request;
    const Tokenizer *tokenizer = request->tokenizer;
    if (!check_tokenizer(tokenizer, job, folder, err) ||
        !transformers_read_stops(&request->stops, &job->arena, folder, tokenizer, err))
        return false;
    /* The run's own field says nothing of these files. */
    PromptOptions options = {
        .field = arguments_override(arguments, "data.field") ? job->recipe.data.field : NULL};
    return read_chat(&options, request, job, arguments, err) &&
           read_options(request, arguments, err) &&
           prompts_read(&printer->prompts, &job->arena, words, options, tokenizer, job, err);
}

bool predict_text(Job *job, Snapshot *snapshot, const Arguments *arguments, Texts words, Error *err)
{
    const char *folder =
        job->is_pretrained ? config_folder(&job->arena, &job->recipe.model) : arguments->subject;
    Tokenizer *tokenizer = NULL;
    if (!open_tokenizer(&tokenizer, job, folder, err))
        return false;
    TextPrinter printer = {arguments, .request = {job, .tokenizer = tokenizer}};
    bool done = prepare(&printer, job, folder, words, err) && answer_all(&printer, snapshot, err);
    tokenizer_free(tokenizer);
    return done;
}
