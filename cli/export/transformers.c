/* What transformers needs beside a language model's weights. A run folder has them as an export
 * does, so that either can be another run's model.weights. */
#include "cli/export/exporter.h"

#include "cli/run/saved.h"
#include "model/io/config.h"
#include "model/io/weights.h"
#include "train/job/input.h"

static json_t *id_json(int32_t id)
{
    return id == NO_TOKEN ? json_null() : json_integer(id);
}

/* An id or a list of ids, as a new list. */
static json_t *id_list(json_t *ids)
{
    if (json_is_array(ids))
        return json_copy(ids);
    return json_is_integer(ids) ? json_pack("[O]", ids) : json_array();
}

static bool includes_id(json_t *ids, int32_t id)
{
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (includes_id(json_array_get(ids, i), id))
            return true;
    return json_is_integer(ids) && json_integer_value(ids) == id;
}

/* A config that was made without these ids has GPT-2's 50256, whatever its tokenizer. */
static void mend_id(json_t *config, const char *key, const Tokenizer *tokenizer, int32_t id)
{
    const json_t *stated = json_object_get(config, key);
    bool is_stray = json_is_integer(stated) &&
                    !tokenizer_is_special(tokenizer, (int32_t)json_integer_value(stated));
    if (!stated || is_stray)
        json_object_set_new(config, key, id_json(id));
}

static void align_config(json_t *config, const Tokenizer *tokenizer, TokenizerStyle style)
{
    if (style == STYLE_BERT) /* whose config names no such tokens */
        return;
    SpecialTokens special = tokenizer_specials(tokenizer);
    mend_id(config, "bos_token_id", tokenizer, special.begin);
    mend_id(config, "eos_token_id", tokenizer, special.end);
    bool stops = includes_id(json_object_get(config, "eos_token_id"), special.end);
    /* Where the end token closes each document, generation must stop at it. */
    if (!style_wraps_text(style) && !stops)
        json_object_set_new(config, "eos_token_id", id_json(special.end));
}

/* Generation must also stop at the token that has ended each text in training. */
static void align_generation(json_t *generation, int32_t end)
{
    json_t *stops = json_object_get(generation, "eos_token_id");
    if (end == NO_TOKEN || !stops || json_is_null(stops) || includes_id(stops, end))
        return;
    json_t *more = id_list(stops);
    json_array_insert_new(more, 0, json_integer(end));
    json_object_set_new(generation, "eos_token_id", more);
}

/* Likewise at the token that has ended each answer, even if the file lists none. */
static void stop_after_answers(json_t *settings, const ChatFormat *chat, const Tokenizer *tokenizer)
{
    if (!chat)
        return;
    int32_t end = chat_format_end_token(chat, tokenizer);
    if (json_member(settings, "eos_token_id"))
        align_generation(settings, end);
    else
        json_object_set_new(settings, "eos_token_id", id_json(end));
}

static bool write_generation(const Folder *folder, const char *source, const ChatFormat *chat,
                             const Tokenizer *tokenizer, Error *err)
{
    json_t *generation;
    if (!config_read(&generation, source, FILE_GENERATION_CONFIG, err))
        return false;
    if (tokenizer)
        align_generation(generation, tokenizer_specials(tokenizer).end);
    stop_after_answers(generation, chat, tokenizer);
    return !generation || folder_write_json(folder, FILE_GENERATION_CONFIG, generation, err);
}

/* tokenizer.json comes last, since a folder that has it is taken to have the whole tokenizer. */
static bool write_tokenizer(const Folder *folder, const Tokenizer *tokenizer,
                            const ChatFormat *chat, const Job *job, Error *err)
{
    ScratchArena arena = {0};
    const ModelSettings *model = &job->recipe.model;
    const TransformersFamily *family = model_family(model)->transformers;
    TokenizerStyle style = family->tokenizer_style;
    /* With truncation=True, a classifier's texts are then cut as they are here. */
    int64_t length =
        model->classes ? job->recipe.data.sequence_length : model_text_format(model).length;
    json_auto_t *config = tokenizer_describe(tokenizer, style, length);
    if (family->takes_token_types)
        json_object_set_new(
            config, "model_input_names",
            json_pack("[s, s, s]", "input_ids", "token_type_ids", "attention_mask"));
    const char *trained = chat ? chat_format_template(&arena, chat, tokenizer) : NULL;
    if (trained)
        json_object_set_new(config, "chat_template", json_string(trained));
    const json_t *template = json_object_get(config, "chat_template");
    Bytes text = {json_string_value(template), json_string_length(template)};
    if (text.size && !folder_write(folder, FILE_CHAT_TEMPLATE, text, err))
        return false;
    return folder_write_json(folder, FILE_TOKENIZER_CONFIG, json_incref(config), err) &&
           folder_write(folder, FILE_TOKENIZER, tokenizer_json_for(&arena, tokenizer, style), err);
}

/* NULL unless the run is trained on answers. */
static bool find_chat(const ChatFormat **chat, const Job *job, const Tokenizer *tokenizer,
                      Arena *arena, Error *err)
{
    *chat = NULL;
    if (!tokenizer || !data_has_answers(&job->recipe.data))
        return true;
    ChatFormat *format = arena_copy(arena, &job->recipe.data.chat_format, sizeof *format);
    *chat = format;
    return chat_format_resolve(format, tokenizer, arena, err);
}

bool transformers_export_tokenizer(const Folder *folder, const ExportRequest *request, Error *err)
{
    ScratchArena arena = {0};
    Tokenizer *tokenizer;
    const ChatFormat *chat;
    bool written = saved_tokenizer(&tokenizer, request->run_folder, err) &&
                   find_chat(&chat, request->job, tokenizer, &arena, err) &&
                   write_tokenizer(folder, tokenizer, chat, request->job, err);
    tokenizer_free(tokenizer);
    return written;
}

const char *transformers_problem_type(const Job *job)
{
    static const char *const problem_types[] = {[LABELS_CLASS] = "single_label_classification",
                                                [LABELS_NUMBERS] = "regression",
                                                [LABELS_SET] = "multi_label_classification"};
    return problem_types[job->task->targets->label_kind];
}

/* `source` is the folder that the model comes from, whose generation settings and other keys are
 * passed on. It and `tokenizer` may be NULL. */
static bool write_files(const Folder *folder, const char *source, const Job *job,
                        const Tokenizer *tokenizer, Error *err)
{
    ScratchArena arena = {0};
    const ChatFormat *chat;
    if (!find_chat(&chat, job, tokenizer, &arena, err))
        return false;
    if (!write_generation(folder, source, chat, tokenizer, err))
        return false;
    if (tokenizer && !write_tokenizer(folder, tokenizer, chat, job, err))
        return false;
    json_auto_t *earlier = NULL;
    if (!config_read(&earlier, source, FILE_CONFIG, err))
        return false;
    const ModelSettings *model = &job->recipe.model;
    json_t *config = config_describe(model, earlier);
    if (model->classes)
        config_describe_classes(config, &job->model.meta, transformers_problem_type(job));
    if (tokenizer)
        align_config(config, tokenizer, model_family(model)->transformers->tokenizer_style);
    stop_after_answers(config, chat, tokenizer);
    /* Last, since a run folder that has it is the source of the others from then on. */
    return folder_write_json(folder, FILE_CONFIG, config, err);
}

static bool describe_run(Folder *folder, const Job *job, Error *err)
{
    return write_files(folder, language_config_folder(&folder->arena, job), job,
                       dataset_info(job->dataset)->text.tokenizer, err);
}

static bool export(Staging *staging, const ExportRequest *request, Error *err)
{
    Job *job = request->job;
    Folder folder = {.path = staging->path};
    const char *weights = folder_file(&job->arena, folder.path, FILE_MODEL);
    Tokenizer *tokenizer;
    bool written =
        saved_tokenizer(&tokenizer, request->run_folder, err) &&
        weights_save(&(uint64_t){0}, weights, &job->model, request->snapshot, false, err) &&
        write_files(&folder, request->run_folder, job, tokenizer, err) &&
        staging_publish(staging, FILE_MODEL, err);
    if (written)
        printf("wrote %s%s%s%s in %s, for %s\n", FILE_MODEL, tokenizer ? ", " : " and ",
               FILE_CONFIG, tokenizer ? " and the tokenizer" : "", staging->out,
               model_family(&job->recipe.model)->structure_key ? "PyTorch" : "transformers");
    tokenizer_free(tokenizer);
    return written;
}

const Exporter transformers_exporter = {"transformers", .export = export, describe_run};

bool transformers_read_stops(Tokens *stops, Arena *arena, const char *folder,
                             const Tokenizer *tokenizer, Error *err)
{
    json_auto_t *settings = NULL;
    bool has_own = folder_has(folder, FILE_GENERATION_CONFIG);
    if (!config_read(&settings, folder, has_own ? FILE_GENERATION_CONFIG : FILE_CONFIG, err))
        return false;
    json_auto_t *listed = id_list(json_object_get(settings, "eos_token_id"));
    json_array_append_new(listed, json_integer(tokenizer_specials(tokenizer).end));
    int32_t *ids = ARENA_NEW(arena, int32_t, json_array_size(listed));
    *stops = (Tokens){ids, (int64_t)json_array_size(listed)};
    for (int64_t i = 0; i < stops->count; i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(listed, i));
    return true;
}
