/* A tokenizer's files, and then some text. */
#include "data/tokenizer/tokenizer.h"
#include "data/text/utf8.h"
#include "tests/fuzz/vocabulary.h"

#include <assert.h>

static const char *const files[] = {FILE_TOKENIZER,      "vocab.json",
                                    "merges.txt",        "special_tokens_map.json",
                                    "added_tokens.json", "tokenizer_config.json",
                                    "vocab.txt"};

/* The tokens of the bytes would be most of an input, so the first @ of a file stands for them. @@
 * stands for those of byte_fallback. */
static Bytes usual_tokens, fallback_tokens;

static Bytes filled_in(Arena *arena, Bytes part)
{
    const char *start = part.data;
    const char *at = memchr(start, '@', part.size);
    if (!at)
        return part;
    const char *end = start + part.size;
    bool is_double = at + 1 < end && at[1] == '@';
    Bytes filled =
        bytes_joined(arena, (Bytes){start, at - start}, is_double ? fallback_tokens : usual_tokens);
    at += 1 + is_double;
    return bytes_joined(arena, filled, (Bytes){at, end - at});
}

static void check_decoding(const Tokenizer *tokenizer, Tokens tokens)
{
    ScratchArena arena = {0};
    const char *whole = tokenizer_decode(&arena, tokenizer, tokens);
    assert(utf8_valid_bytes(bytes_of(whole)) == strlen(whole));
    Detokenizer detokenizer = {.tokenizer = tokenizer};
    for (int64_t i = 0; i < tokens.count; i++) {
        const char *step = detokenizer_run(&arena, &detokenizer, (Tokens){&tokens.ids[i], 1},
                                           i + 1 == tokens.count);
        assert(strncmp(whole, step, strlen(step)) == 0);
        whole += strlen(step);
    }
    assert(!*whole);
}

static bool encode(const Tokenizer *tokenizer, Bytes text, Error *err)
{
    Encoder *encoder;
    Tokens tokens;
    bool encoded =
        encoder_new(&encoder, tokenizer, err) && encoder_run(&tokens, encoder, text, err);
    for (int64_t i = 0; encoded && i < tokens.count; i++)
        assert(tokenizer_token(tokenizer, tokens.ids[i]).size);
    if (encoded)
        check_decoding(tokenizer, tokens);
    size_t cut = 0;
    encoded = encoded && encoder_find_cut(&cut, encoder, text, err);
    assert(cut <= text.size);
    encoder_free(encoder);
    return encoded;
}

static void check_framings(const Tokenizer *tokenizer)
{
    for (int texts = 1; texts <= MAX_TEXTS; texts++) {
        Framing framing;
        if (!tokenizer_framing(&framing, tokenizer, texts, &(Error){0}))
            continue;
        int found = 0;
        for (int i = 0; i < framing.count; i++) {
            assert(framing.parts[i].id < tokenizer_size(tokenizer) && framing.parts[i].type >= 0);
            found += framing.parts[i].id == NO_TOKEN;
        }
        assert(found == texts && framing.parts[0].id != NO_TOKEN);
    }
}

/* A run folder keeps this text in place of the vocabulary and its merges. */
static void check_copy(const Tokenizer *tokenizer)
{
    Tokenizer *copy;
    Error err;
    scratch_put(FILE_TOKENIZER, tokenizer_json(tokenizer));
    require(tokenizer_open(&copy, scratch_folder(), &err), &err);
    assert(tokenizer_fingerprint(copy) == tokenizer_fingerprint(tokenizer));
    tokenizer_free(copy);
}

static bool run(const Bytes parts[], Arena *arena, Error *err)
{
    for (int i = 0; i < COUNT_OF(files); i++)
        scratch_put(files[i], filled_in(arena, parts[i + 1]));
    Tokenizer *tokenizer;
    if (!tokenizer_open(&tokenizer, scratch_folder(), err))
        return false;
    if (!parts[1].size)
        check_copy(tokenizer);
    check_framings(tokenizer);
    bool encoded = encode(tokenizer, parts[0], err);
    tokenizer_free(tokenizer);
    return encoded;
}

static Bytes document(Arena *arena, const char *merges, const char *processor)
{
    return bytes_of(arena_format(
        arena,
        "{\"truncation\":null,\"padding\":{\"strategy\":\"BatchLongest\"},\"normalizer\":null,"
        "\"added_tokens\":[{\"id\":3,\"content\":\"<mask>\",\"lstrip\":true,\"special\":true},"
        "{\"id\":263,\"content\":\"new\",\"single_word\":true,\"rstrip\":true,\"normalized\":true}]"
        ","
        "\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"use_regex\":true},"
        "\"decoder\":{\"type\":\"ByteLevel\"},\"post_processor\":%s,\"model\":{\"type\":\"BPE\","
        "\"dropout\":null,\"ignore_merges\":false,\"vocab\":{@},\"merges\":%s}}",
        processor, merges));
}

static void sow_word_pieces(void)
{
    Bytes text = LITERAL("[CLS]Thes \u0130 CAF\u00c9's\u200b \u4e2d\ud55c, NEW\r\n");
    SOW(text, {0}, {0}, {0}, {0}, LITERAL("{\"New\":7}"),
        LITERAL("{\"do_lower_case\":true,\"strip_accents\":false,\"truncation_side\":\"left\"}"),
        LITERAL("[UNK]\n[CLS]\n[SEP]\nthe\r\n##s\n\u4e2d\n,"));
    SOW(text,
        LITERAL(
            "{\"added_tokens\":[{\"id\":3,\"content\":\"N\u00e9w\",\"normalized\":true}],"
            "\"normalizer\":{\"type\":\"BertNormalizer\",\"clean_text\":true,\"lowercase\":true},"
            "\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"},"
            "\"post_processor\":{\"type\":\"TemplateProcessing\",\"special_tokens\":{\"e\":{"
            "\"ids\":[0]}},"
            "\"single\":[{\"SpecialToken\":{\"id\":\"e\"}},{\"Sequence\":{\"id\":\"A\"}},{"
            "\"SpecialToken\":{\"id\":\"e\"}}],"
            "\"pair\":[{\"SpecialToken\":{\"id\":\"e\"}},{\"Sequence\":{\"id\":\"A\"}},{"
            "\"Sequence\":{\"id\":\"B\",\"type_id\":1}}]},"
            "\"model\":{\"unk_token\":\"?\",\"continuing_subword_prefix\":\"##\",\"max_input_chars_"
            "per_word\":9,"
            "\"vocab\":{\"?\":0,\"the\":1,\"##s\":2}}}"));
}

static void sow_decoders(Arena *arena)
{
    const char *names = "\"\u2581\":256,\"a\":257,\"\u2581a\":258";
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        names = arena_format(arena, "%s,\"<0x%02X>\":%d", names, byte, byte);
    fallback_tokens = bytes_of(names);
    Bytes text = LITERAL("a e\u0301\u0323 \u1100\u1161.\n I'LL 12345\u2581a<e>a \r\nand so on, for "
                         "as long as a cut needs to see after it");
    SOW(text,
        LITERAL(
            "{\"normalizer\":{\"type\":\"NFC\"},\"pre_tokenizer\":{\"type\":\"Sequence\","
            "\"pretokenizers\":["
            "{\"type\":\"Digits\",\"individual_digits\":true},"
            "{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":{\"Regex\":\"(?i:'ll)|[^"
            "\\\\s\\\\p{L}]?\\\\p{L}{1,3}|\\\\s+(?!\\\\S)\"}},"
            "{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"use_regex\":false}]},"
            "\"post_processor\":{\"type\":\"Sequence\",\"processors\":[{\"type\":\"ByteLevel\"}]},"
            "\"model\":{\"ignore_merges\":true,\"vocab\":{@},\"merges\":[\"t h\"]}}"));
    SOW(text, {0}, LITERAL("{@}"), LITERAL(MERGES), {0}, {0},
        LITERAL("{\"tokenizer_class\":\"Qwen2Tokenizer\",\"eos_token\":\"<e>\"}"));
    Bytes llama =
        LITERAL("{\"added_tokens\":[{\"id\":259,\"content\":\"<e>\",\"normalized\":true}],"
                "\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[{\"type\":\"Prepend\","
                "\"prepend\":\"\u2581\"},"
                "{\"type\":\"Replace\",\"pattern\":{\"String\":\" \"},\"content\":\"\u2581\"}]},"
                "\"model\":{\"byte_fallback\":true,\"vocab\":{@@},\"merges\":[\"\u2581 a\"]}}");
    SOW(text, llama);
    SOW(text, llama, {0}, {0}, {0}, {0},
        LITERAL("{\"tokenizer_class\":\"LlamaTokenizer\",\"legacy\":true}"));
}

static void prepare(Arena *arena)
{
    Bytes whole = vocabulary_json(arena);
    usual_tokens = (Bytes){(const char *)whole.data + 1, whole.size - 2};
    sow_word_pieces();
    sow_decoders(arena);
    Bytes text = LITERAL("<s>the  <mask> new\tthe café's 12 \u4e2d\u3000\r\n renew");
    SOW(text,
        document(arena, "[\"t h\",\"th e\"]",
                 "{\"type\":\"RobertaProcessing\",\"sep\":[\"</s>\",2],\"cls\":[\"<s>\",0]}"));
    SOW(text,
        document(arena, "[[\"t\",\"h\"],[\"Ġ\",\"the\"]]",
                 "{\"type\":\"TemplateProcessing\",\"single\":[{\"Sequence\":{}},"
                 "{\"SpecialToken\":{\"id\":\"e\"}}],\"special_tokens\":{\"e\":{\"ids\":[2]}}}"));
    SOW(text, {0}, LITERAL("{@,\"ee\":263}"), LITERAL(MERGES "e e\r\n"));
    SOW(text, {0}, LITERAL("{@}"), LITERAL(MERGES),
        LITERAL("{\"mask_token\":{\"content\":\"<mask>\",\"lstrip\":false},\"bos_token\":\"<s>\","
                "\"additional_special_tokens\":[\"<x>\"]}"),
        LITERAL("{\"new\":263}"), LITERAL("{\"add_prefix_space\":true}"));
    SOW(text, {0}, LITERAL("{@}"), LITERAL(MERGES), {0}, {0},
        LITERAL("{\"added_tokens_decoder\":{\"263\":{\"content\":\"éé\"}}}"));
}

const Target tokenizer_target = {"tokenizer", prepare, run};
