#include "cli/language_files.h"

#include "cli/output.h"
#include "model/config.h"

#include <string.h>

static json_t *id_json(int32_t id)
{
    return id == NO_TOKEN ? json_null() : json_integer(id);
}

static json_t *token_json(const Tokenizer *tokenizer, int32_t id)
{
    Bytes token = tokenizer_token(tokenizer, id);
    return id == NO_TOKEN ? NULL : json_stringn(token.data, token.size);
}

/* Bytes spell any text, so training has no use for it, but transformers' users expect it. */
static int32_t unknown_token(const Tokenizer *tokenizer)
{
    static const char name[] = "<unk>";
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        Bytes token = tokenizer_token(tokenizer, id);
        if (token.size == strlen(name) && memcmp(token.data, name, token.size) == 0 &&
            tokenizer_is_special(tokenizer, id))
            return id;
    }
    SpecialTokens special = tokenizer_specials(tokenizer);
    return special.begin == special.end ? special.end : NO_TOKEN;
}

/* This class takes tokenizer.json as it is, where the model's own would rebuild parts of it. */
static json_t *describe_tokenizer(const Tokenizer *tokenizer, const ModelSettings *model)
{
    SpecialTokens special = tokenizer_specials(tokenizer);
    bool is_masked = model_text_format(model).objective == OBJECTIVE_MASKED;
    const JsonMember members[] = {
        {"tokenizer_class", json_string("PreTrainedTokenizerFast")},
        {"model_input_names", json_pack("[s, s]", "input_ids", "attention_mask")},
        {"model_max_length", json_integer(model_text_format(model).length)},
        {"bos_token", token_json(tokenizer, special.begin)},
        {"eos_token", token_json(tokenizer, special.end)},
        {"unk_token", token_json(tokenizer, unknown_token(tokenizer))},
        {"cls_token", is_masked ? token_json(tokenizer, special.begin) : NULL},
        {"sep_token", is_masked ? token_json(tokenizer, special.end) : NULL},
        {"pad_token", token_json(tokenizer, special.pad)},
        {"mask_token", token_json(tokenizer, special.mask)},
    };
    return json_members(members, COUNT_OF(members));
}

bool language_files_write(const Folder *folder, const ModelSettings *model,
                          const Tokenizer *tokenizer, Error *err)
{
    json_t *config = config_describe(model);
    if (!tokenizer)
        return folder_write_json(folder, FILE_CONFIG, config, err);
    json_object_set_new(config, "bos_token_id", id_json(tokenizer_specials(tokenizer).begin));
    json_object_set_new(config, "eos_token_id", id_json(tokenizer_specials(tokenizer).end));
    return folder_write_json(folder, FILE_CONFIG, config, err) &&
           folder_write(folder, FILE_TOKENIZER, tokenizer_json(tokenizer), err) &&
           folder_write_json(folder, FILE_TOKENIZER_CONFIG, describe_tokenizer(tokenizer, model),
                             err);
}
