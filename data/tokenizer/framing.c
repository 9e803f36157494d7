/* The special tokens and token types around one text or a pair, by the post-processor. */
#include "data/tokenizer/parts.h"

#include <string.h>

enum { MAX_TOKEN_TYPE = 1023, TEXT = NO_TOKEN };

static bool has_text(const json_t *object, const char *key, const char *wanted)
{
    const char *text = json_text_at(object, key);
    return text && strcmp(text, wanted) == 0;
}

/* Of a TemplateProcessing. Empty unless it starts with a token, and has each text once, in order.
 */
static Framing read_template(const Tokenizer *tokenizer, const json_t *processor, int texts)
{
    const json_t *parts = json_member(processor, texts == 1 ? "single" : "pair");
    const json_t *tokens = json_member(processor, "special_tokens");
    Framing framing = {0};
    int seen = 0;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = json_member(json_array_get(parts, i), "Sequence");
        const json_t *token = json_member(json_array_get(parts, i), "SpecialToken");
        const json_t *ids = json_member(json_member(tokens, json_text_at(token, "id")), "ids");
        json_int_t id =
            json_array_size(ids) == 1 ? json_integer_value(json_array_get(ids, 0)) : TEXT;
        int64_t type = json_integer_at(text ? text : token, "type_id");
        bool is_sound = text ? i > 0 && has_text(text, "id", seen++ ? "B" : "A")
                             : id >= 0 && id < tokenizer->size;
        if (!is_sound || type < 0 || type > MAX_TOKEN_TYPE || i == MAX_FRAME_PARTS)
            return (Framing){0};
        framing.parts[framing.count++] =
            (struct FramePart){text ? TEXT : (int32_t)id, (int32_t)type};
    }
    return seen == texts ? framing : (Framing){0};
}

static Framing usual_framing(int32_t begin, int32_t end, int texts, TokenizerStyle style)
{
    if (texts == 1)
        return (Framing){3, .parts = {{begin, 0}, {TEXT, 0}, {end, 0}}};
    if (style == STYLE_BERT)
        return (Framing){5, .parts = {{begin, 0}, {TEXT, 0}, {end, 0}, {TEXT, 1}, {end, 1}}};
    return (Framing){6, .parts = {{begin, 0}, {TEXT, 0}, {end, 0}, {end, 0}, {TEXT, 0}, {end, 0}}};
}

void framings_read(Tokenizer *tokenizer, const json_t *processor)
{
    TokenTemplate template = tokenizer->template;
    TokenizerStyle style =
        has_text(processor, "type", "BertProcessing") ? STYLE_BERT : STYLE_ROBERTA;
    for (int texts = 1; texts <= MAX_TEXTS; texts++)
        tokenizer->framings[texts - 1] =
            has_text(processor, "type", "TemplateProcessing")
                ? read_template(tokenizer, processor, texts)
                : usual_framing(template.before, template.after, texts, style);
}

bool tokenizer_framing(Framing *framing, const Tokenizer *tokenizer, int texts, Error *err)
{
    SpecialTokens special = tokenizer->specials;
    if (special.begin == NO_TOKEN || special.end == NO_TOKEN)
        return refuse(err, "it has no tokens to put around a text, such as [CLS] and [SEP]; use a "
                           "tokenizer like BERT's or RoBERTa's, or train one");
    /* tokenizer_json_for then gives it RoBERTa's post-processor. */
    bool has_none = tokenizer->template.before == NO_TOKEN || tokenizer->template.after == NO_TOKEN;
    *framing = has_none ? usual_framing(special.begin, special.end, texts, STYLE_ROBERTA)
                        : tokenizer->framings[texts - 1];
    framing->keeps_ends = has_text(tokenizer->config, "truncation_side", "left");
    return framing->count || refuse(err,
                                    "its template for %s is not implemented; give it one of up to "
                                    "%d parts that starts with a token and has the texts in order",
                                    texts == 1 ? "one text" : "a pair", MAX_FRAME_PARTS);
}

/* The shorter text keeps up to half of the room, and the other gets the rest. Of two as long, the
 * first counts as shorter. */
void framing_truncate(Range texts[MAX_TEXTS], const Framing *framing, int64_t room)
{
    if (texts[0].count + texts[1].count <= room)
        return;
    int shorter = texts[1].count < texts[0].count;
    int64_t kept[MAX_TEXTS];
    kept[shorter] = smaller(texts[shorter].count, room / 2);
    kept[!shorter] = room - kept[shorter];
    for (int i = 0; i < MAX_TEXTS; i++) {
        texts[i].first += framing->keeps_ends ? texts[i].count - kept[i] : 0;
        texts[i].count = kept[i];
    }
}
