#include "data/text/chat_format.h"

#include "data/text/chat_template.h"

#include <string.h>

/* In the order of ChatType. */
static const char *const types[] = {"auto", "none", "chatml", "llama3", "qwen3", "markers", NULL};

static const Field fields[] = {
    {FIELD(ChatFormat, type), .choices = types,
     .help = "A named format, which the other keys amend. Without this key it is `markers` if "
             "`user` or `assistant` is given, and else `auto`: the format of the tokenizer's chat "
             "template, or `none` without a template. With `none` an answer follows its prompt "
             "directly."},
    {FIELD_OF(ChatFormat, begin, &field_text),
     .help = "What comes before the first turn. For `none` and `markers` it is the token that the "
             "tokenizer puts before any text, if there is one."},
    {FIELD_OF(ChatFormat, system, &field_text),
     .help = "A system message's turn, with `" CHAT_CONTENT "` in the message's place."},
    {FIELD_OF(ChatFormat, user, &field_text), .help = "Likewise a prompt's turn."},
    {FIELD_OF(ChatFormat, assistant, &field_text),
     .help = "Likewise an answer's turn. The special token right after the answer ends it; if "
             "there is none, the tokenizer's end token is put there."},
    {FIELD_OF(ChatFormat, default_system, &field_text),
     .help = "The system message of a conversation that has none."},
    {FIELD(ChatFormat, trim),
     .help = "Whether each message loses the white space around it, as it does under llama3."},
};

const Section chat_format_section = {
    .name = "chat_format",
    .help = "How prompts and answers become one text.",
    SECTION(ChatFormat, fields),
    .shorthand = "type",
};

#define TURNS(before, between, after)                     \
    .system = before "system" between CHAT_CONTENT after, \
    .user = before "user" between CHAT_CONTENT after,     \
    .assistant = before "assistant" between CHAT_CONTENT after

static const ChatFormat named_formats[] = {
    [CHAT_NONE] = {.user = CHAT_CONTENT, .assistant = CHAT_CONTENT},
    [CHAT_CHATML] = {.begin = "", TURNS("<|im_start|>", "\n", "<|im_end|>\n")},
    [CHAT_LLAMA3] = {.begin = "<|begin_of_text|>",
                     TURNS("<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>"),
                     .trim = true},
    [CHAT_QWEN3] = {.begin = "", TURNS("<|im_start|>", "\n", "<|im_end|>\n")},
    [CHAT_MARKERS] = {.begin = NULL},
};

static void fill_in(ChatFormat *format, const ChatFormat *from)
{
    format->begin = format->begin ? format->begin : from->begin;
    format->system = format->system ? format->system : from->system;
    format->user = format->user ? format->user : from->user;
    format->assistant = format->assistant ? format->assistant : from->assistant;
    format->default_system = format->default_system ? format->default_system : from->default_system;
    format->trim |= from->trim;
}

int32_t chat_leading_token(const Tokenizer *tokenizer, const char *marker)
{
    int32_t found = NO_TOKEN;
    for (int32_t id = 0; id < tokenizer_size(tokenizer); id++) {
        if (!tokenizer_is_special(tokenizer, id))
            continue;
        Bytes token = tokenizer_token(tokenizer, id);
        bool is_longer = token.size > tokenizer_token(tokenizer, found).size;
        if (is_longer && strncmp(marker, token.data, token.size) == 0)
            found = id;
    }
    return found;
}

static const char *after_content(const char *pattern)
{
    return strstr(pattern, CHAT_CONTENT) + strlen(CHAT_CONTENT);
}

int32_t chat_format_end_token(const ChatFormat *format, const Tokenizer *tokenizer)
{
    return chat_leading_token(tokenizer, after_content(format->assistant));
}

/* Empty unless the token is a special one. */
static const char *special_text(Arena *arena, const Tokenizer *tokenizer, int32_t id)
{
    Bytes token =
        tokenizer_is_special(tokenizer, id) ? tokenizer_token(tokenizer, id) : (Bytes){"", 0};
    return arena_format(arena, "%.*s", (int)token.size, (const char *)token.data);
}

static bool resolve_type(ChatFormat *format, const Tokenizer *tokenizer, Arena *arena, Error *err)
{
    const char *template = tokenizer_chat_template(tokenizer);
    if (format->user || format->assistant || !template) {
        format->type = format->user || format->assistant ? CHAT_MARKERS : CHAT_NONE;
        return true;
    }
    ChatFormat own;
    if (chat_template_recognize(&own, arena, template) == TEMPLATE_UNKNOWN)
        return settings_refuse(
            err, &format->origin, NULL,
            "the tokenizer's chat template is not one that Lockstep knows; " CHAT_FORMAT_REMEDY);
    format->type = own.type;
    fill_in(format, &own);
    return true;
}

static bool check_pattern(const ChatFormat *format, const char *key, const char *pattern,
                          Error *err)
{
    if (!pattern)
        return settings_refuse(err, &format->origin, key,
                               "this format has no such turn; give one, with " CHAT_CONTENT
                               " in the message's place");
    bool has_one = strstr(pattern, CHAT_CONTENT) && !strstr(after_content(pattern), CHAT_CONTENT);
    return has_one || settings_refuse(err, &format->origin, key,
                                      "it must have " CHAT_CONTENT " once, in the message's place");
}

static bool add_end_token(ChatFormat *format, const Tokenizer *tokenizer, Arena *arena, Error *err)
{
    const char *named = named_formats[format->type].assistant;
    const char *rest = after_content(format->assistant);
    if (format->type != CHAT_NONE && named && strcmp(named, format->assistant) == 0)
        return settings_refuse(err, &format->origin, NULL,
                               "%s ends a turn with %.*s, which is no special token of this "
                               "tokenizer; use none, or " CHAT_MARKERS_REMEDY,
                               types[format->type], (int)strcspn(rest, "\n"), rest);
    const char *end = special_text(arena, tokenizer, tokenizer_specials(tokenizer).end);
    if (!*end)
        return settings_refuse(err, &format->origin, "assistant",
                               "the tokenizer has no end token, so an answer would never stop; put "
                               "one of its special tokens after " CHAT_CONTENT);
    format->assistant = arena_format(arena, "%.*s%s%s", (int)(rest - format->assistant),
                                     format->assistant, end, rest);
    return true;
}

bool chat_format_resolve(ChatFormat *format, const Tokenizer *tokenizer, Arena *arena, Error *err)
{
    if (format->type == CHAT_AUTO && !resolve_type(format, tokenizer, arena, err))
        return false;
    fill_in(format, &named_formats[format->type]);
    if (!format->begin)
        format->begin = special_text(arena, tokenizer, tokenizer_template(tokenizer).before);
    if (!check_pattern(format, "user", format->user, err) ||
        !check_pattern(format, "assistant", format->assistant, err))
        return false;
    bool has_system = format->system || format->default_system;
    if (has_system && !check_pattern(format, "system", format->system, err))
        return false;
    return chat_format_end_token(format, tokenizer) != NO_TOKEN ||
           add_end_token(format, tokenizer, arena, err);
}

const char *chat_format_template(Arena *arena, const ChatFormat *format, const Tokenizer *tokenizer)
{
    const char *written = chat_template_write(arena, format);
    const char *template = tokenizer_chat_template(tokenizer);
    ChatFormat own;
    if (!template || chat_template_recognize(&own, arena, template) != TEMPLATE_EXACT)
        return written;
    /* The tokenizer's own may do more, such as describe tools. */
    fill_in(&own, &named_formats[own.type]);
    return own.begin && own.user && own.assistant &&
                   strcmp(chat_template_write(arena, &own), written) == 0
               ? NULL
               : written;
}
