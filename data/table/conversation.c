#include "data/table/conversation.h"

#include "base/os/extensions.h"
#include "data/table/text_stream.h"
#include "data/text/chunks.h"

#include <stdlib.h>

#define MESSAGES_LOOK "messages are a list such as [{\"role\": \"user\", \"content\": \"Hi\"}]"

/* OpenAI's names, and ShareGPT's. */
static const char *const role_patterns[ROLE_COUNT] = {
    [ROLE_SYSTEM] = "@(system|developer)",
    [ROLE_USER] = "@(user|human)",
    [ROLE_ASSISTANT] = "@(assistant|gpt|chatgpt|bot|model)",
};

typedef struct RowReader {
    Conversation *conversation;
    Arena *arena;
    bool has_prompt, has_gap;
} RowReader;

/* Only an answer to something has a loss, so a greeting that opens a conversation has none. */
static bool add_message(RowReader *reader, Message message, Error *err)
{
    Conversation *conversation = reader->conversation;
    if (message.role == ROLE_SYSTEM && conversation->count)
        return refuse(err,
                      "a system message follows another message; make it the first and only one");
    bool is_blank = !text_trimmed((Bytes){message.content, strlen(message.content)}).size;
    reader->has_gap |= is_blank && message.role != ROLE_SYSTEM;
    reader->has_prompt |= message.role == ROLE_USER;
    message.is_target &= message.role == ROLE_ASSISTANT && reader->has_prompt;
    ARENA_APPEND(reader->arena, conversation->messages, conversation->count, message);
    return true;
}

static const json_t *either_member(const json_t *object, const char *key, const char *other)
{
    const json_t *member = json_member(object, key);
    return member ? member : json_member(object, other);
}

static bool read_role(Role *role, const json_t *message, Arena *arena, Error *err)
{
    const json_t *value = either_member(message, "role", "from");
    if (!json_is_string(value))
        return refuse(err, "it has no role; " MESSAGES_LOOK);
    Bytes word = text_trimmed((Bytes){json_string_value(value), json_string_length(value)});
    const char *name = arena_format(arena, "%.*s", (int)word.size, (const char *)word.data);
    for (*role = 0; *role < ROLE_COUNT; ++*role)
        if (glob_matches_any_case(role_patterns[*role], name))
            return true;
    return refuse(err, "its role is %s; use system, user or assistant, or remove the record",
                  word_quoted(name).text);
}

static bool append_part(Pile *text, const json_t *part, Error *err)
{
    const json_t *string = json_is_string(part) ? part : json_member(part, "text");
    if (!json_is_string(string))
        return refuse(err, "its content is not all text; give a string, or a list of parts such as "
                           "{\"type\": \"text\", \"text\": \"Hi\"}");
    size_t size = json_string_length(string);
    void *room = pile_extend(text, size + 1, err);
    if (!room)
        return false;
    memcpy(room, json_string_value(string), size + 1);
    text->size--;
    return true;
}

/* A string, or a list of parts. Its line ends become those of any other cell. */
static bool read_content(const char **content, const json_t *value, Arena *arena, Error *err)
{
    Pile text = {0};
    bool is_read = !value || json_is_array(value) || append_part(&text, value, err);
    for (size_t i = 0; is_read && i < json_array_size(value); i++)
        is_read = append_part(&text, json_array_get(value, i), err);
    *content = "";
    if (is_read && text.size)
        *content =
            arena_format(arena, "%.*s", (int)text_unify_line_ends((char *)text.bytes, text.size),
                         (const char *)text.bytes);
    free(text.bytes);
    return is_read;
}

/* These are a part of what is said, and a chat format has no place for them. */
static bool check_members(const json_t *message, Error *err)
{
    static const char *const keys[] = {"tool_calls", "function_call", "reasoning_content",
                                       "thinking"};
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const json_t *member = json_member(message, keys[i]);
        if (json_array_size(member) || json_object_size(member) || json_string_length(member))
            return refuse(err, "it has %s, which would be lost; write that into its content",
                          keys[i]);
    }
    return json_object_get(message, "content") || json_object_get(message, "value") ||
           refuse(err, "it has no content; " MESSAGES_LOOK);
}

static bool read_message(RowReader *reader, const json_t *json, bool may_be_target, Error *err)
{
    Message message = {.is_target = may_be_target && json_number_at(json, "weight") != 0};
    const json_t *content = either_member(json, "content", "value");
    if (!read_role(&message.role, json, reader->arena, err) || !check_members(json, err) ||
        !read_content(&message.content, content, reader->arena, err))
        return false;
    return (message.role == ROLE_SYSTEM && !content) || add_message(reader, message, err);
}

static bool read_messages(RowReader *reader, Bytes text, bool may_be_target, Error *err)
{
    json_error_t problem;
    json_auto_t *list = json_loadb(text.data, text.size, 0, &problem);
    if (!list && json_error_code(&problem) == json_error_null_character)
        return refuse(err, "its text has a NUL character; remove that");
    if (!list)
        return refuse(err,
                      "it is not JSON (%s); " MESSAGES_LOOK ", which pandas writes to CSV only "
                      "after json.dumps",
                      json_problem(&problem));
    if (!json_is_array(list))
        return refuse(err, "it is an object; give text, or messages, where " MESSAGES_LOOK);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_message(reader, json_array_get(list, i), may_be_target, err))
            return fail_within(err, "message %zu", i + 1);
    return true;
}

/* A prompt's columns are one message, with an empty line between them. */
static bool read_text(RowReader *reader, const char *text, Role role, bool continues, Error *err)
{
    Conversation *conversation = reader->conversation;
    if (!continues)
        return add_message(reader, (Message){role, text, .is_target = true}, err);
    Message *last = &conversation->messages[conversation->count - 1];
    last->content = arena_format(reader->arena, "%s\n\n%s", last->content, text);
    return true;
}

bool conversation_read(Conversation *conversation, const ColumnSettings *columns,
                       const InputRow *row, Arena *arena, Error *err)
{
    *conversation = (Conversation){0};
    RowReader reader = {conversation, .arena = arena};
    bool follows_prompt_text = false;
    for (int i = 0; i < row->names.count; i++) {
        Cell cell = row->cells[i];
        Role role = columns->system && i == 0   ? ROLE_SYSTEM
                    : i + 1 == row->names.count ? ROLE_ASSISTANT
                                                : ROLE_USER;
        bool is_read = true;
        if (cell.kind == CELL_BYTES)
            is_read = refuse(err, "it holds bytes, and not text; name a column of strings");
        else if (cell.kind == CELL_MISSING)
            continue;
        else if (cell.kind == CELL_LIST || (columns->messages && role == ROLE_ASSISTANT))
            is_read = read_messages(&reader, cell.value, role == ROLE_ASSISTANT, err);
        else
            is_read = read_text(&reader, cell.value.data, role,
                                follows_prompt_text && role == ROLE_USER, err);
        if (!is_read)
            return fail_within(err, "column %s", word_quoted(row->names.values[i]).text);
        follows_prompt_text = cell.kind == CELL_TEXT && role == ROLE_USER;
    }
    while (conversation->count &&
           (reader.has_gap || !conversation->messages[conversation->count - 1].is_target))
        conversation->count--;
    return true;
}
