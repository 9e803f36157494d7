/* The normalizer, pre-tokenizer and decoder of a tokenizer.json. */
#include "base/words.h"
#include "data/tokenizer/compose.h"
#include "data/tokenizer/parts.h"

#include <string.h>

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

bool stage_is(const json_t *stage, const char *type)
{
    return is_text(json_member(stage, "type"), type);
}

bool stage_refuse(const char *name, const json_t *stage, const char *known, Error *err)
{
    const char *type = json_text_at(stage, "type");
    return refuse(err, "%s: %s is not implemented; Lockstep reads %s", name,
                  type    ? word_quoted(type).text
                  : stage ? "one without a type"
                          : "null",
                  known);
}

json_t *stage_list(json_t *stage, const char *key)
{
    json_t *list = json_member(stage, key);
    if (stage_is(stage, "Sequence") && json_is_array(list))
        return json_incref(list);
    return stage ? json_pack("[O]", stage) : json_array();
}

static bool read_flag(bool *flag, const json_t *stage, const char *key, bool by_default, Error *err)
{
    const json_t *value = json_member(stage, key);
    *flag = value ? json_is_true(value) : by_default;
    return !value || json_is_boolean(value) || refuse(err, "%s is neither true nor false", key);
}

static bool read_split(const char **source, const json_t *stage, Error *err)
{
    bool flag;
    if (stage_is(stage, "Digits")) {
        bool read = read_flag(&flag, stage, "individual_digits", false, err);
        *source = flag ? PATTERN_DIGIT : PATTERN_NUMBER;
        return read;
    }
    *source = json_text_at(json_member(stage, "pattern"), "Regex");
    if (!*source)
        return refuse(err, "only a pattern that is a Regex is implemented");
    /* Matches and the gaps between them are words alike, so `invert` changes nothing. */
    const char *behavior = json_text_at(stage, "behavior");
    return is_text(json_member(stage, "behavior"), "Isolated") ||
           refuse(err, "the behavior %s is not implemented; Lockstep reads Isolated",
                  word_quoted(behavior ? behavior : "").text);
}

static bool read_pre_tokenizers(Tokenizer *tokenizer, const json_t *stages, Error *err)
{
    static const char known[] = "ByteLevel, which Split and Digits may precede in a Sequence";
    size_t count = json_array_size(stages);
    const json_t *last = json_array_get(stages, count - 1);
    if (!stage_is(last, "ByteLevel"))
        return stage_refuse("pre_tokenizer", last, known, err);
    if (count - 1 > MAX_PATTERNS)
        return refuse(err,
                      "pre_tokenizer: it has more than the limit of %d stages before ByteLevel",
                      MAX_PATTERNS);
    for (size_t i = 0; i < count - 1; i++) {
        const json_t *stage = json_array_get(stages, i);
        if (!stage_is(stage, "Split") && !stage_is(stage, "Digits"))
            return stage_refuse("pre_tokenizer", stage, known, err);
        const char *source;
        Pattern *pattern = &tokenizer->patterns[tokenizer->pattern_count++];
        if (!read_split(&source, stage, err) ||
            !pattern_compile(pattern, &tokenizer->arena, source, err))
            return fail_within(err, "pre_tokenizer: %s", json_text_at(stage, "type"));
    }
    if (!read_flag(&tokenizer->add_prefix_space, last, "add_prefix_space", true, err))
        return false;
    if (tokenizer->add_prefix_space && tokenizer->pattern_count)
        return refuse(err, "pre_tokenizer: add_prefix_space after Split or Digits would put a "
                           "space before each word, and is not implemented; set it to false");
    return read_flag(&tokenizer->use_regex, last, "use_regex", true, err);
}

static bool read_byte_level(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    json_auto_t *normalizers = stage_list(json_member(document, "normalizer"), "normalizers");
    for (size_t i = 0; i < json_array_size(normalizers); i++) {
        tokenizer->is_nfc = stage_is(json_array_get(normalizers, i), "NFC");
        if (!tokenizer->is_nfc)
            return stage_refuse("normalizer", json_array_get(normalizers, i),
                                "byte-level BPE, with the normalizer NFC or none", err);
    }
    json_auto_t *stages = stage_list(json_member(document, "pre_tokenizer"), "pretokenizers");
    if (!read_pre_tokenizers(tokenizer, stages, err))
        return false;
    const json_t *decoder = json_member(document, "decoder");
    return !decoder || stage_is(decoder, "ByteLevel") ||
           stage_refuse("decoder", decoder, "byte-level BPE, with the decoder ByteLevel", err);
}

static bool read_metaspace(Metaspace *metaspace, const json_t *stage, Error *err)
{
    static const char *const schemes[] = {"never", "first", "always", NULL};
    const char *scheme = json_text_at(stage, "prepend_scheme");
    int index = words_find(schemes, scheme ? scheme : "always");
    if (index < 0)
        return word_refuse(err, scheme, schemes, "pre_tokenizer: its prepend_scheme is %s",
                           word_quoted(scheme).text);
    if (!is_text(json_member(stage, "replacement"), METASPACE))
        return refuse(err,
                      "pre_tokenizer: a replacement other than " METASPACE " is not implemented");
    metaspace->prepend = json_is_false(json_member(stage, "add_prefix_space"))
                             ? PREPEND_NEVER
                             : (PrependScheme)index;
    return read_flag(&metaspace->splits, stage, "split", true, err);
}

static bool read_metaspace_normalizer(Metaspace *metaspace, json_t *normalizer, Error *err)
{
    json_auto_t *stages = stage_list(normalizer, "normalizers");
    json_auto_t *prepend = json_pack("{s:s, s:s}", "type", "Prepend", "prepend", METASPACE);
    json_auto_t *replace = compose_replace(" ", METASPACE);
    size_t prepends = json_equal(json_array_get(stages, 0), prepend);
    metaspace->is_normalizer = true;
    metaspace->prepend = prepends ? PREPEND_ALWAYS : PREPEND_NEVER;
    return (json_array_size(stages) == prepends + 1 &&
            json_equal(json_array_get(stages, prepends), replace)) ||
           stage_refuse("normalizer", normalizer,
                        "byte_fallback with Llama 2's Prepend and Replace, or with Metaspace", err);
}

static bool read_sentence_piece(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    Metaspace *metaspace = &tokenizer->metaspace;
    json_t *normalizer = json_member(document, "normalizer");
    const json_t *words = json_member(document, "pre_tokenizer");
    const json_t *decoder = json_member(document, "decoder");
    if (words && (normalizer || !stage_is(words, "Metaspace")))
        return stage_refuse(
            "pre_tokenizer", words,
            "byte_fallback with Metaspace and no normalizer, or with no pre_tokenizer", err);
    if (tokenizer->ignore_merges)
        return refuse(err, "model.ignore_merges with byte_fallback is not implemented");
    json_auto_t *keeping = compose_fallback_decoder(false),
                *stripping = compose_fallback_decoder(true);
    metaspace->strips = !json_equal(decoder, keeping);
    if (decoder && metaspace->strips && !json_equal(decoder, stripping))
        return stage_refuse("decoder", decoder,
                            "byte_fallback with Llama 2's Replace, ByteFallback, Fuse and Strip",
                            err);
    return words ? read_metaspace(metaspace, words, err)
                 : read_metaspace_normalizer(metaspace, normalizer, err);
}

static bool read_bpe(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    const json_t *model = json_member(document, "model");
    static const char *const unset[] = {"dropout", "continuing_subword_prefix",
                                        "end_of_word_suffix"};
    for (int i = 0; i < COUNT_OF(unset); i++) {
        const json_t *value = json_member(model, unset[i]);
        if (value && !json_is_false(value) && !is_text(value, "") &&
            !(json_is_number(value) && json_number_value(value) == 0))
            return refuse(err, "model.%s is set, and is not implemented", unset[i]);
    }
    if (!read_flag(&tokenizer->ignore_merges, model, "ignore_merges", false, err) ||
        !read_flag(&tokenizer->is_sentence_piece, model, "byte_fallback", false, err))
        return false;
    return tokenizer->is_sentence_piece ? read_sentence_piece(tokenizer, document, err)
                                        : read_byte_level(tokenizer, document, err);
}

static bool read_bert_stages(BertNormalizer *flags, const json_t *document, Error *err)
{
    const json_t *normalizer = json_member(document, "normalizer");
    const json_t *words = json_member(document, "pre_tokenizer");
    const json_t *decoder = json_member(document, "decoder");
    if (!stage_is(words, "BertPreTokenizer"))
        return stage_refuse("pre_tokenizer", words, "WordPiece with BertPreTokenizer", err);
    if (decoder && !stage_is(decoder, "WordPiece"))
        return stage_refuse("decoder", decoder, "WordPiece with its own decoder", err);
    if (!normalizer)
        return true;
    if (!stage_is(normalizer, "BertNormalizer"))
        return stage_refuse("normalizer", normalizer, "WordPiece with BertNormalizer or none", err);
    return read_flag(&flags->clean_text, normalizer, "clean_text", true, err) &&
           read_flag(&flags->handle_chinese_chars, normalizer, "handle_chinese_chars", true, err) &&
           read_flag(&flags->lowercase, normalizer, "lowercase", true, err) &&
           read_flag(&flags->strip_accents, normalizer, "strip_accents", flags->lowercase, err);
}

bool stages_read(Tokenizer *tokenizer, const json_t *document, Error *err)
{
    const json_t *model = json_member(document, "model");
    if (!json_is_object(model))
        return refuse(err, "it has no model, so it is not a tokenizer; give a " FILE_TOKENIZER
                           ", or a file named " FILE_VOCAB " or " FILE_WORD_PIECES);
    tokenizer->is_word_piece = document_is_word_piece(document);
    if (tokenizer->is_word_piece)
        return read_bert_stages(&tokenizer->normalizer, document, err);
    /* Old files do not say their model's type. */
    if (json_member(model, "type") ? !stage_is(model, "BPE") : !json_member(model, "merges"))
        return stage_refuse("model", model, "the models BPE and WordPiece", err);
    return read_bpe(tokenizer, document, err);
}
