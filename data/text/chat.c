#include "data/text/chat.h"

#include "base/containers/reserve.h"
#include "base/memory.h"
#include "data/table/cell.h"

#include <stdlib.h>

/* A stretch of a marker, and the special token after it or NO_TOKEN. */
typedef struct MarkerPart {
    Bytes text;
    int32_t token;
} MarkerPart;

typedef struct Marker {
    MarkerPart *parts;
    int count;
} Marker;

struct ChatEncoder {
    Arena arena;
    ChatFormat format;
    const Tokenizer *tokenizer;
    Encoder *encoder;
    Marker begin, before[ROLE_COUNT], after[ROLE_COUNT];

    char *text; /* since the last id */
    size_t size, text_capacity;
    int32_t *ids;
    size_t count, id_capacity;
};

static Marker split_marker(ChatEncoder *chat, const char *start, size_t size)
{
    Marker marker = {0};
    const char *text = arena_format(&chat->arena, "%.*s", (int)size, start);
    for (const char *at = text;;) {
        int32_t token = *at ? chat_leading_token(chat->tokenizer, at) : NO_TOKEN;
        if (*at && token == NO_TOKEN) {
            at++;
            continue;
        }
        ARENA_APPEND(&chat->arena, marker.parts, marker.count,
                     ((MarkerPart){{text, at - text}, token}));
        if (token == NO_TOKEN)
            return marker;
        text = at += tokenizer_token(chat->tokenizer, token).size;
    }
}

bool chat_encoder_new(ChatEncoder **encoder, const ChatFormat *format, const Tokenizer *tokenizer,
                      Error *err)
{
    ChatEncoder *chat = *encoder = MEMORY_NEW(ChatEncoder);
    chat->format = *format;
    chat->tokenizer = tokenizer;
    chat->begin = split_marker(chat, format->begin, strlen(format->begin));
    const char *patterns[] = {format->system, format->user, format->assistant};
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const char *content = patterns[role] ? strstr(patterns[role], CHAT_CONTENT) : NULL;
        if (!content)
            continue;
        const char *rest = content + strlen(CHAT_CONTENT);
        chat->before[role] = split_marker(chat, patterns[role], content - patterns[role]);
        chat->after[role] = split_marker(chat, rest, strlen(rest));
    }
    if (!encoder_new(&chat->encoder, tokenizer, err)) {
        chat_encoder_free(chat);
        *encoder = NULL;
        return false;
    }
    encoder_split_special_tokens(chat->encoder);
    return true;
}

void chat_encoder_free(ChatEncoder *encoder)
{
    if (!encoder)
        return;
    encoder_free(encoder->encoder);
    arena_free(&encoder->arena);
    free(encoder->text);
    free(encoder->ids);
    free(encoder);
}

static bool put_text(ChatEncoder *chat, Bytes text, Error *err)
{
    if (!RESERVE(chat->text, chat->text_capacity, chat->size + text.size + 1, err))
        return false;
    memcpy(chat->text + chat->size, text.data, text.size);
    chat->size += text.size;
    return true;
}

static bool put_ids(ChatEncoder *chat, Tokens tokens, int32_t bits, Error *err)
{
    if (!RESERVE(chat->ids, chat->id_capacity, chat->count + tokens.count, err))
        return false;
    for (int64_t i = 0; i < tokens.count; i++)
        chat->ids[chat->count++] = tokens.ids[i] | bits;
    return true;
}

static bool flush_text(ChatEncoder *chat, int32_t bits, Error *err)
{
    bool is_first = !chat->count ||
                    tokenizer_is_special(chat->tokenizer, chat->ids[chat->count - 1] & ~TARGET_BIT);
    Bytes text = {chat->text, chat->size};
    chat->size = 0;
    Tokens tokens;
    return encoder_run_part(&tokens, chat->encoder, text, is_first, err) &&
           put_ids(chat, tokens, bits, err);
}

static bool put_part(ChatEncoder *chat, MarkerPart part, int32_t bits, Error *err)
{
    if (!put_text(chat, part.text, err))
        return false;
    return part.token == NO_TOKEN ||
           (flush_text(chat, bits, err) && put_ids(chat, (Tokens){&part.token, 1}, bits, err));
}

static bool put_marker(ChatEncoder *chat, Marker marker, Error *err)
{
    for (int i = 0; i < marker.count; i++)
        if (!put_part(chat, marker.parts[i], 0, err))
            return false;
    return true;
}

/* What follows the last `tag`; all of the text if it has none. */
static const char *after_last(const char *text, const char *tag)
{
    for (const char *at; (at = strstr(text, tag));)
        text = at + strlen(tag);
    return text;
}

/* Qwen3's rule: only the last answer has its reasoning, in a block that may be empty. */
static const char *place_reasoning(Arena *arena, const char *content, bool is_last)
{
    const char *end = strstr(content, "</think>");
    if (!end && !is_last)
        return content;
    const char *answer = after_last(content, "</think>");
    answer += strspn(answer, "\n");
    if (!is_last)
        return answer;
    const char *thought =
        after_last(arena_format(arena, "%.*s", end ? (int)(end - content) : 0, content), "<think>");
    thought += strspn(thought, "\n");
    int size = (int)strlen(thought);
    while (size && thought[size - 1] == '\n')
        size--;
    return arena_format(arena, "<think>\n%.*s\n</think>\n\n%s", size, thought, answer);
}

static bool put_content(ChatEncoder *chat, Message message, bool is_last, Error *err)
{
    ScratchArena arena = {0};
    Bytes text = {message.content, strlen(message.content)};
    if (chat->format.trim)
        text = text_trimmed(text);
    if (chat->format.type == CHAT_QWEN3 && message.role == ROLE_ASSISTANT) {
        const char *whole = arena_format(&arena, "%.*s", (int)text.size, (const char *)text.data);
        text.data = place_reasoning(&arena, whole, is_last);
        text.size = strlen(text.data);
    }
    return put_text(chat, text, err);
}

/* Nothing follows the end token of a record's last answer. */
static bool put_turn(ChatEncoder *chat, Message message, bool is_last, Error *err)
{
    Marker after = chat->after[message.role];
    if (!after.count)
        return refuse(err, "it has a system message, and the chat format has no turn for one; give "
                           "one as data.chat_format.system");
    if (!put_marker(chat, chat->before[message.role], err))
        return false;
    if (message.role != ROLE_ASSISTANT)
        return put_content(chat, message, is_last, err) && put_marker(chat, after, err);
    if (!flush_text(chat, 0, err) || !put_content(chat, message, is_last, err))
        return false;
    if (!put_part(chat, after.parts[0], message.is_target ? TARGET_BIT : 0, err))
        return false;
    return is_last || put_marker(chat, (Marker){after.parts + 1, after.count - 1}, err);
}

static bool put_turns(ChatEncoder *chat, Conversation conversation, bool is_whole, Error *err)
{
    chat->count = chat->size = 0;
    if (!put_marker(chat, chat->begin, err))
        return false;
    Message system = {ROLE_SYSTEM, .content = chat->format.default_system};
    bool has_system = conversation.count && conversation.messages->role == ROLE_SYSTEM;
    if (system.content && !has_system && !put_turn(chat, system, false, err))
        return false;
    for (int i = 0; i < conversation.count; i++)
        if (!put_turn(chat, conversation.messages[i], is_whole && i + 1 == conversation.count, err))
            return false;
    return true;
}

bool chat_encode_record(Tokens *tokens, ChatEncoder *encoder, Conversation conversation, Error *err)
{
    if (!put_turns(encoder, conversation, true, err))
        return false;
    *tokens = (Tokens){encoder->ids, (int64_t)encoder->count};
    return true;
}

bool chat_encode_prompt(Tokens *tokens, ChatEncoder *encoder, Conversation conversation, Error *err)
{
    if (!put_turns(encoder, conversation, false, err) ||
        !put_marker(encoder, encoder->before[ROLE_ASSISTANT], err) || !flush_text(encoder, 0, err))
        return false;
    for (size_t i = 0; i < encoder->count; i++)
        encoder->ids[i] &= ~TARGET_BIT;
    *tokens = (Tokens){encoder->ids, (int64_t)encoder->count};
    return true;
}
