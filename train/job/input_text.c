/* Fits a language model and its text to each other: the length, tokenizer and vocabulary. */
#include "train/job/input.h"

#include "data/sources/source.h"
#include "data/table/table.h"
#include "data/text/given_texts.h"
#include "data/text/prompt.h"
#include "model/io/config.h"

#include <inttypes.h>
#include <string.h>

static bool classifies(const Task *task)
{
    return task->targets->label_kind != LABELS_NONE;
}

static bool resolve_length(Job *job, Error *err)
{
    Recipe *recipe = &job->recipe;
    TextFormat most = model_text_format(&recipe->model);
    const TransformersFamily *family = model_family(&recipe->model)->transformers;
    const char *limit = family->positions_key;
    int64_t least = larger(2, job->task->targets->added_tokens + 1);
    int64_t *length = &recipe->data.sequence_length;
    if (most.length < least)
        return settings_refuse(err, &recipe->model.origin, limit,
                               "it must hold %" PRId64 " tokens; raise it by at least %" PRId64,
                               least, least - most.length);
    if (*length > most.length)
        return settings_refuse(err, &recipe->data.origin, "sequence_length",
                               "it is %" PRId64 ", but the model's positions hold %" PRId64
                               " tokens%s; use that, or raise model.%s by %" PRId64,
                               *length, most.length,
                               family->positions_note ? family->positions_note : "", limit,
                               *length - most.length);
    int64_t longest = *length ? *length : most.length;
    /* Rotary positions may reach so far that one such sample would not fit in memory. */
    if (!*length && family->usual_length && recipe->data.train.path_count &&
        !settings_given(&recipe->model.origin, limit))
        longest = smaller(longest, family->usual_length);
    /* A table's texts may need less, as the data will tell. */
    if (!data_is_table(&recipe->data))
        *length = longest;
    /* Each token of a step has its own 32-bit token index. */
    return longest * recipe->batch.global <= UINT32_MAX ||
           settings_refuse(err, &recipe->batch.origin, "global",
                           "a step is past the limit of %" PRIu32 " tokens; use a smaller batch",
                           UINT32_MAX);
}

const char *language_config_folder(Arena *arena, const Job *job)
{
    if (job->saved_folder && folder_has(job->saved_folder, FILE_CONFIG))
        return job->saved_folder;
    return config_folder(arena, &job->recipe.model);
}

/* A run passes these on, so a damaged file is refused before the run begins. */
static bool check_generation_config(const Job *job, const char *folder, Error *err)
{
    json_auto_t *generation = NULL;
    return config_read(&generation, folder, FILE_GENERATION_CONFIG, err) ||
           settings_fail(err, &job->recipe.model.origin, "weights");
}

static bool inherit_config(Job *job, Error *err)
{
    ModelSettings *model = &job->recipe.model;
    const char *folder = model->weights.text ? language_config_folder(&job->arena, job) : NULL;
    return config_inherit(model, folder, classifies(job->task), &job->arena, err) &&
           check_generation_config(job, folder, err);
}

static int64_t vocab_size_or_default(const ModelSettings *model)
{
    int64_t usual = model_family(model)->transformers->default_vocab_size;
    return model->vocab_size ? model->vocab_size : usual;
}

static TextRequest text_request(const Job *job)
{
    const ModelSettings *model = &job->recipe.model;
    TextFormat format = model_text_format(model);
    return (TextRequest){format.padding_id,
                         vocab_size_or_default(model),
                         job->saved_tokenizer,
                         model_family(model)->transformers->tokenizer_style,
                         .most_length = format.length,
                         .by_longest = job->placement.backend->pads_attention};
}

static bool request_text(DataRequest *request, Job *job, Error *err)
{
    Recipe *recipe = &job->recipe;
    ModelSettings *model = &recipe->model;
    TokenizerSource *source = &recipe->data.tokenizer;
    if (!job->predicting && !data_has_answers(&recipe->data) &&
        recipe->data.chat_format.origin.stated)
        return settings_refuse(
            err, &recipe->data.origin, "chat_format",
            "plain text has no turns; for prompts and answers use format: table, "
            "or else remove this key");
    /* Found later, a mistyped path would first cost the training of a tokenizer. Other ranks, and
     * runs that go on, need no starting weights. */
    bool may_train = data_source(&recipe->data)->can_train_tokenizer && !source->path.text &&
                     !job->saved_tokenizer && (!job->group || job->group->rank == 0);
    if (may_train && !config_check_weights(model, &job->arena, err))
        return settings_fail(err, &model->origin, "weights");
    if (!inherit_config(job, err) || !resolve_length(job, err))
        return false;

    const char *folder = config_folder(&job->arena, model);
    if (may_train && folder && !tokenizer_is_in(folder) && !job->saved_folder)
        return settings_refuse(err, &model->origin, "weights",
                               "%s has no tokenizer, and a new one would give the trained "
                               "embeddings other tokens; name the one that they were trained with "
                               "in data.tokenizer",
                               folder);
    bool has_files = recipe->data.train.path_count;
    if (folder && has_files && !source->path.text && !source->train && tokenizer_is_in(folder))
        source->path.text = folder;
    request->text = text_request(job);
    return true;
}

static ShortText token_quoted(Arena *arena, const Tokenizer *tokenizer, int32_t id)
{
    Bytes token = tokenizer_token(tokenizer, id);
    return word_quoted(arena_format(arena, "%.*s", (int)token.size, (const char *)token.data));
}

/* Weights mean nothing under other ids, and nothing else would show it but a high loss. */
static bool check_same_ids(Job *job, const Tokenizer *used, const char *folder, Error *err)
{
    Tokenizer *own;
    Error cause;
    if (!tokenizer_open(&own, folder, &cause))
        return settings_refuse(err, &job->recipe.data.origin, "tokenizer",
                               "it cannot be compared with the weights' own (%s); if its ids are "
                               "theirs, put it in that one's place",
                               cause.message);
    int32_t id = tokenizer_first_conflict(used, own);
    int32_t more = tokenizer_size(used) - tokenizer_size(own);
    bool agrees = id == NO_TOKEN ||
                  settings_refuse(err, &job->recipe.data.origin, "tokenizer",
                                  "its id %d is %s, but the weights in %s learned that id as %s; "
                                  "to use their tokenizer, leave this key out or set it to null",
                                  id, token_quoted(&job->arena, used, id).text, folder,
                                  token_quoted(&job->arena, own, id).text);
    if (more > 0)
        notes_add(&job->notes, "tokens", "%d more than the weights' own tokenizer has", more);
    tokenizer_free(own);
    return agrees;
}

/* Without the weights' own tokenizer, only the size can show that this is another. */
static bool check_fills_embedding(const Job *job, const Tokenizer *used, Error *err)
{
    enum { MOST_PADDING = 1024 };
    int64_t rows = job->recipe.model.vocab_size;
    int32_t tokens = tokenizer_size(used);
    return rows - tokens < MOST_PADDING ||
           settings_refuse(err, &job->recipe.data.origin, "tokenizer",
                           "it has only %d tokens, and model.weights %" PRId64
                           "; use the one that they were trained with",
                           tokens, rows);
}

static bool check_tokenizer(Job *job, const Tokenizer *used, Error *err)
{
    /* A run that goes on is held to its data's fingerprint. */
    if (job->saved_folder)
        return true;
    const char *folder = config_folder(&job->arena, &job->recipe.model);
    const char *named = job->recipe.data.tokenizer.path.text;
    if (!folder || (named && strcmp(named, folder) == 0))
        return true;
    if (!tokenizer_is_in(folder))
        return check_fills_embedding(job, used, err);
    return check_same_ids(job, used, folder, err);
}

/* A little more than the tokenizer has is padding, as in 50,304 for 50,257. */
static void advise_on_vocabulary(Job *job, int64_t tokens)
{
    const ModelSettings *model = &job->recipe.model;
    if (tokens >= model->vocab_size - model->vocab_size / 50)
        return;
    const char *folder = language_config_folder(&job->arena, job);
    if (!model->weights.text)
        warnings_add(&job->warnings,
                     "model.vocab_size is %" PRId64 ", but the tokenizer has only %" PRId64
                     " tokens; the rest cost time, and never occur",
                     model->vocab_size, tokens);
    else if (folder && !tokenizer_is_in(folder))
        warnings_add(&job->warnings,
                     "model.weights has %" PRId64 " tokens, and data.tokenizer only %" PRId64
                     "; check that it is the one that they were trained with",
                     model->vocab_size, tokens);
}

static bool resolve_from_data(Job *job, Error *err)
{
    ModelSettings *model = &job->recipe.model;
    const TextInfo *text = &dataset_info(job->dataset)->text;
    job->recipe.data.sequence_length = dataset_info(job->dataset)->format.text.length;
    if (text->chat_format)
        job->recipe.data.chat_format = *text->chat_format;
    if (!text->tokenizer) {
        model->vocab_size = vocab_size_or_default(model);
        return true;
    }
    if (!check_tokenizer(job, text->tokenizer, err))
        return false;
    model->vocab_size = model->vocab_size ? model->vocab_size : text->vocabulary;
    if (model->weights.text && text->vocabulary > model->vocab_size)
        return settings_refuse(err, &job->recipe.data.origin, "tokenizer",
                               "it has %" PRId64 " tokens, and model.weights only %" PRId64
                               "; use the one that they were trained with, or enlarge them with "
                               "transformers' resize_token_embeddings",
                               text->vocabulary, model->vocab_size);
    /* A language model's are checked as its labels. */
    if (classifies(job->task) && text->vocabulary > model->vocab_size)
        return settings_refuse(err, &model->origin, "vocab_size",
                               "the tokenizer has %" PRId64
                               " tokens; use at least that, or leave this key out",
                               text->vocabulary);
    advise_on_vocabulary(job, text->vocabulary);
    int32_t pad = tokenizer_specials(text->tokenizer).pad;
    int32_t stated = (int32_t)model_integer(model, "pad_token_id");
    return stated < 0 || pad == NO_TOKEN || pad == stated ||
           settings_refuse(err, &model->origin, "pad_token_id",
                           "it is %d, but the tokenizer's padding token is %d; use that", stated,
                           pad);
}

static bool are_tables(Texts paths)
{
    for (int i = 0; i < paths.count; i++)
        if (!word_names_file(paths.values[i]) || !path_is_table(paths.values[i]))
            return false;
    return true;
}

static bool open_texts(DatasetInfo *data, Job *job, const WeightsMeta *meta, Texts paths,
                       Error *err)
{
    if (!data_is_table(&job->recipe.data))
        return refuse(err, "this run was trained on random tokens, so it cannot label texts");
    DataRequest request = {.text = text_request(job)};
    if (!are_tables(paths))
        request.text.inputs = paths;
    if (!job_open_rows(job, meta, paths, request, err))
        return false;
    *data = *dataset_info(job->dataset);
    for (int i = 0; i < data->notes.count; i++)
        notes_add(&job->notes, data->notes.items[i].subject, "%s", data->notes.items[i].text);
    return data->text.vocabulary <= job->recipe.model.vocab_size ||
           refuse(err, "%s is not this model's; restore the one that it was trained with",
                  job->saved_tokenizer);
}

/* A language model is asked about one prompt at a time, and a classifier labels a data set. */
static bool open_unlabelled(DatasetInfo *data, Job *job, const WeightsMeta *meta, Texts paths,
                            Error *err)
{
    Recipe *recipe = &job->recipe;
    if (!resolve_length(job, err))
        return false;
    TextFormat text = model_text_format(&recipe->model);
    /* An answer may outgrow the training set's, and must not lose sight of its prompt. */
    if (recipe->data.sequence_length && !data_has_answers(&recipe->data))
        text.length = recipe->data.sequence_length;
    data->format = prompt_format(text);
    if (!classifies(job->task)) {
        recipe->batch.micro = recipe->batch.norm_group = 1;
        data->format.text.is_ragged = false; /* inference compiles only the lengths that occur */
        return true;
    }
    if (paths.count && !open_texts(data, job, meta, paths, err))
        return false;
    data->class_names = meta->class_names;
    data->classes = meta->class_count;
    return true;
}

static const char *model_key(Arena *arena, const ModelSettings *model)
{
    return document_write(arena, settings_write(model, &model_section, arena));
}

static bool check_source(const Recipe *recipe, Arena *arena, Error *err)
{
    (void)arena;
    const DataSettings *data = &recipe->data;
    const Modality *modality = data_modality(data);
    const Task *task = tasks[recipe->task];
    const char *type = model_types[recipe->model.type];
    if (classifies(task) && modality == &labelled_text_modality)
        return true;
    if (classifies(task) && data_is_table(data))
        return settings_refuse(err, &data->columns.origin, "text",
                               "%s learns from text; name the column that has it", type);
    if (classifies(task))
        return settings_refuse(err, &recipe->origin, "task",
                               "%s with %s needs texts with labels; give a table with "
                               "data.columns.text and data.columns.label, or use %s",
                               task->name, type, model_family(&recipe->model)->default_task);
    if (modality == &labelled_text_modality)
        return settings_refuse(
            err, &data->origin, "format",
            "these texts have labels, and the task %s takes none; for it use format: text, or else "
            "a model such as bert and task: classification",
            task->name);
    if (recipe->model.classes)
        return settings_refuse(err, &recipe->model.origin, "classes",
                               "the task %s has no classes; remove this key", task->name);
    return modality == &token_modality || modality == &chat_modality ||
           settings_refuse(err, &data->origin, "format",
                           "%s learns from text; use text, table, tokens or synthetic_tokens",
                           type);
}

const InputSetup text_input = {check_source, request_text, resolve_from_data, model_key,
                               open_unlabelled};
