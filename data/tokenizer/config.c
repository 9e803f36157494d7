#include "data/tokenizer/config.h"

#include "base/config/text_file.h"
#include "base/os/extensions.h"
#include "base/words.h"
#include "data/folder_walk.h"
#include "data/tokenizer/tokenizer.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TEMPLATE_SUFFIX ".jinja"

static const char used_keys[] = "tokenizer_class add_prefix_space add_bos_token add_eos_token "
                                "added_tokens_decoder trim_offsets chat_template truncation_side "
                                "do_lower_case strip_accents tokenize_chinese_chars legacy";

/* Keys that change no id of a text: they are about batches, decoding and chats, or are left from a
 * call or from another class. */
static const char harmless_keys[] =
    "model_max_length max_len max_length stride truncation truncation_strategy "
    "padding padding_side pad_to_multiple_of pad_token_type_id model_input_names return_tensors "
    "return_token_type_ids return_attention_mask add_special_tokens errors "
    "clean_up_tokenization_spaces "
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output "
    "spaces_between_special_tokens response_template response_schema chat_control_tokens "
    "sanitize_control_tokens use_default_system_prompt processor_class verbose "
    "do_basic_tokenize never_split keep_accents vocab_size";

/* Keys that say where the tokenizer was once loaded from, and are not passed on. */
static const char stale_keys[] =
    "name_or_path tokenizer_file full_tokenizer_file vocab_file merges_file "
    "special_tokens_map_file files_loaded backend is_local local_files_only use_fast from_slow "
    "cache_dir revision trust_remote_code use_auth_token";

bool tokenizer_config_names_tokens(const char *key)
{
    return glob_matches("@(*_token|*_special_tokens)", key) &&
           !glob_matches("@(add|split|use)_*", key);
}

static bool is_unset(const json_t *value)
{
    if (json_is_array(value) || json_is_object(value))
        return json_array_size(value) + json_object_size(value) == 0;
    return json_is_null(value) || json_is_false(value);
}

static bool check_key(const char *key, const json_t *value, Error *err)
{
    if (is_unset(value) || tokenizer_config_names_tokens(key) || words_include(harmless_keys, key))
        return true;
    if (words_include("add_prefix_space add_bos_token add_eos_token", key))
        return json_is_true(value) || refuse(err, "its %s is neither true nor false", key);
    if (words_include(used_keys, key))
        return true;
    if (strcmp(key, "split_special_tokens") == 0)
        return refuse(err, "its split_special_tokens is set, and Lockstep implements only false");
    if (strcmp(key, "auto_map") == 0)
        return refuse(err, "its auto_map names Python code, which Lockstep cannot run; remove the "
                           "key if the files alone describe the tokenizer");
    return refuse(err, "Lockstep does not know its key %s; remove it if it changes no token's id",
                  word_quoted(key).text);
}

/* Leaves `file` NULL if the folder has none of that name. */
static bool read_optional(json_t **file, Arena *arena, const char *folder, const char *name,
                          Error *err)
{
    *file = NULL;
    return !folder_has(folder, name) ||
           text_file_read_large_integers(file, arena, arena_format(arena, "%s/%s", folder, name),
                                         err);
}

/* The keys of the file replace those of `settings`. */
static bool merge_file(json_t *settings, Arena *arena, const char *folder, const char *name,
                       Error *err)
{
    json_auto_t *file = NULL;
    if (!read_optional(&file, arena, folder, name, err))
        return false;
    const char *key;
    json_t *value;
    json_object_foreach (file, key, value) {
        if (*key == '_' || words_include(stale_keys, key))
            continue;
        if (!check_key(key, value, err))
            return fail_within(err, "%s/%s", folder, name);
        json_object_set(settings, key, value);
    }
    return true;
}

static bool add_template(json_t *templates, const char *name, Arena *arena, const char *path,
                         Error *err)
{
    Bytes text;
    if (!text_file_read(&text, arena, path, err))
        return false;
    json_t *entry = json_pack("{s:s, s:s%}", "name", name, "template", text.data, text.size);
    return json_array_append_new(templates, entry) == 0 ||
           refuse(err, "%s: it is not UTF-8 text", path);
}

typedef struct TemplateList {
    json_t *templates;
    Arena *arena;
} TemplateList;

static bool add_named_template(FolderEntry *entry, void *subject, Error *err)
{
    const TemplateList *list = subject;
    if (fnmatch("*" TEMPLATE_SUFFIX, entry->name, FNM_PERIOD) != 0)
        return true;
    int length = (int)(strlen(entry->name) - strlen(TEMPLATE_SUFFIX));
    const char *name = arena_format(list->arena, "%.*s", length, entry->name);
    return add_template(list->templates, name, list->arena, entry->path, err);
}

static bool add_named_templates(json_t *templates, Arena *arena, const char *folder, Error *err)
{
    if (access(arena_format(arena, "%s/", folder), R_OK) != 0)
        return true;
    return folder_walk(&(FolderEntry){.path = folder}, add_named_template,
                       &(TemplateList){templates, arena}, err);
}

/* Templates in files replace those of the settings, which hold one as a string, and several as a
 * list. */
static bool read_templates(json_t *settings, Arena *arena, const char *folder, Error *err)
{
    json_auto_t *templates = json_array();
    bool has_default = folder_has(folder, FILE_CHAT_TEMPLATE);
    const char *path = arena_format(arena, "%s/" FILE_CHAT_TEMPLATE, folder);
    const char *others = arena_format(arena, "%s/additional_chat_templates", folder);
    bool read = (!has_default || add_template(templates, "default", arena, path, err)) &&
                add_named_templates(templates, arena, others, err);
    if (has_default && json_array_size(templates) == 1)
        json_object_set(settings, "chat_template",
                        json_object_get(json_array_get(templates, 0), "template"));
    else if (json_array_size(templates))
        json_object_set(settings, "chat_template", templates);
    return read;
}

static bool find_class(TokenizerConfig *config, const char *folder, Error *err)
{
    static const struct {
        const char *pattern;
        const char *model_types;
    } classes[] = {
        [CLASS_GENERIC] = {"@(PreTrainedTokenizer?(Fast)|TokenizersBackend)", NULL},
        [CLASS_GPT2] = {"GPT2Tokenizer?(Fast)", "gpt2"},
        [CLASS_ROBERTA] = {"@(Roberta|Bart|Longformer)Tokenizer?(Fast)", "roberta"},
        [CLASS_BERT] = {"?(Distil)BertTokenizer?(Fast)", "bert distilbert"},
        [CLASS_QWEN2] = {"Qwen2Tokenizer?(Fast)", "qwen2 qwen3"},
        [CLASS_LLAMA] = {"LlamaTokenizer?(Fast)", NULL},
    };
    const json_t *model = config->model_config;
    const char *type = json_text_at(model, "model_type");
    const char *name = json_text_at(config->settings, "tokenizer_class");
    if (!name)
        name = json_text_at(model, "tokenizer_class");
    for (TokenizerClass class = CLASS_GENERIC; class < CLASS_COUNT; class ++)
        if (name ? glob_matches(classes[class].pattern, name)
                 : type && words_include(classes[class].model_types, type))
            config->class = class;
    return !name || config->class != CLASS_UNSTATED ||
           refuse(err,
                  "%s: its tokenizer_class is %s, and Lockstep implements GPT2Tokenizer, "
                  "RobertaTokenizer, BertTokenizer, Qwen2Tokenizer and LlamaTokenizer; "
                  "if " FILE_TOKENIZER " describes it in full, set that key to "
                  "PreTrainedTokenizerFast",
                  folder, word_quoted(name).text);
}

bool tokenizer_config_read(TokenizerConfig *config, Arena *arena, const char *folder, Error *err)
{
    *config = (TokenizerConfig){.settings = json_object()};
    if (!merge_file(config->settings, arena, folder, FILE_TOKENIZER_CONFIG, err))
        return false;
    /* added_tokens_decoder succeeded these two files. */
    if (!json_object_get(config->settings, "added_tokens_decoder")) {
        if (!merge_file(config->settings, arena, folder, "special_tokens_map.json", err) ||
            !read_optional(&config->added_ids, arena, folder, "added_tokens.json", err))
            return false;
    }
    return read_optional(&config->model_config, arena, folder, "config.json", err) &&
           read_templates(config->settings, arena, folder, err) && find_class(config, folder, err);
}

void tokenizer_config_free(TokenizerConfig *config)
{
    json_decref(config->settings);
    json_decref(config->added_ids);
    json_decref(config->model_config);
}
