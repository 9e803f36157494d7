/* Which columns hold the prompts and answers. */
#include "data/table/conversation.h"

#include "data/table/format.h"

#define NAME_THEM "name data.columns.prompt and data.columns.completion, or data.columns.messages"

enum { MOST_LISTED = 20 };

typedef enum Part { PART_MESSAGES, PART_SYSTEM, PART_PROMPT, PART_INPUT, PART_ANSWER, PARTS } Part;

static const char *const *const usual_names[PARTS] = {
    [PART_MESSAGES] = (const char *const[]){"messages", "conversations", "conversation", NULL},
    [PART_SYSTEM] = (const char *const[]){"system", "system_prompt", NULL},
    [PART_PROMPT] =
        (const char *const[]){"prompt", "instruction", "question", "query", "problem", NULL},
    [PART_INPUT] = (const char *const[]){"input", "context", NULL},
    [PART_ANSWER] =
        (const char *const[]){"completion", "output", "response", "answer", "solution", NULL},
};

static bool read_names(Texts *names, const DataSettings *settings, const char *path, Arena *arena,
                       Error *err)
{
    TableRequest request = rows_table_request(settings);
    request.wants_only_names = true;
    for (Part part = 0; part < PARTS; part++)
        for (const char *const *name = usual_names[part]; *name; name++)
            ARENA_APPEND(arena, request.columns.values, request.columns.count, *name);
    Table *table;
    if (!table_open(&table, path, &request, err))
        return false;
    *names = (Texts){0};
    for (int i = 0; i < table->names.count; i++)
        ARENA_APPEND(arena, names->values, names->count,
                     arena_format(arena, "%s", table->names.values[i]));
    table_close(table);
    return true;
}

static bool refuse_names(const char *path, Texts names, Arena *arena, Error *err)
{
    const char *listed[MOST_LISTED + 1] = {0};
    for (int i = 0; i < smaller(names.count, MOST_LISTED); i++)
        listed[i] = arena_format(arena, "%s", word_quoted(names.values[i]).text);
    return refuse(
        err, "%s: its columns' names do not tell a prompt and its answer; " NAME_THEM ", as %s%s",
        path, words_joined(arena, listed), names.count > MOST_LISTED ? " or another" : "");
}

static bool find_usual(ColumnSettings *columns, Texts names, const char *path, Arena *arena,
                       Error *err)
{
    NameIndex index = name_index_new(arena, names);
    Texts found[PARTS] = {0};
    for (Part part = 0; part < PARTS; part++)
        for (const char *const *name = usual_names[part]; *name; name++)
            if (name_index_has(index, *name))
                ARENA_APPEND(arena, found[part].values, found[part].count, *name);
    if (found[PART_SYSTEM].count > 1 && !columns->system)
        return refuse_names(path, names, arena, err);
    if (found[PART_SYSTEM].count && !columns->system)
        columns->system = found[PART_SYSTEM].values[0];
    if (found[PART_MESSAGES].count == 1) {
        columns->messages = found[PART_MESSAGES].values[0];
        return true;
    }
    bool has_one_prompt = found[PART_PROMPT].count == 1 ||
                          (!found[PART_PROMPT].count && name_index_has(index, "input"));
    if (found[PART_MESSAGES].count || !has_one_prompt || found[PART_ANSWER].count != 1)
        return refuse_names(path, names, arena, err);
    /* Without its input or context, an instruction is half a prompt. */
    columns->prompt = found[PART_PROMPT];
    for (int i = 0; i < found[PART_INPUT].count; i++)
        ARENA_APPEND(arena, columns->prompt.values, columns->prompt.count,
                     found[PART_INPUT].values[i]);
    columns->completion = found[PART_ANSWER].values[0];
    return true;
}

static bool check_named(const ColumnSettings *columns, Arena *arena, Error *err)
{
    if (columns->messages && (columns->prompt.count || columns->completion))
        return settings_refuse(err, &columns->origin, "messages",
                               "it holds the prompts and answers; keep either this key, or prompt "
                               "and completion");
    if (columns->messages)
        return true;
    if (!columns->prompt.count || !columns->completion)
        return settings_refuse(err, &columns->origin, columns->completion ? "prompt" : "completion",
                               "this key is required; prompt and completion go together");
    return !name_index_has(name_index_new(arena, columns->prompt), columns->completion) ||
           settings_refuse(err, &columns->origin, "completion",
                           "%s is the prompt too, which gives the answer away; name another column",
                           word_quoted(columns->completion).text);
}

bool conversation_find_columns(ColumnSettings *columns, const DataSettings *settings,
                               const char *path, Arena *arena, Error *err)
{
    *columns = settings->columns;
    if (columns->messages || columns->prompt.count || columns->completion)
        return check_named(columns, arena, err);
    if (settings->header == HEADER_ABSENT)
        return settings_refuse(err, &settings->origin, "header",
                               "without one no column has a name; by their numbers, " NAME_THEM);
    Texts names;
    return (read_names(&names, settings, path, arena, err) &&
            find_usual(columns, names, path, arena, err)) ||
           data_fail_at(settings, "columns", err);
}

Texts conversation_columns(Arena *arena, const ColumnSettings *columns)
{
    Texts names = {0};
    if (columns->system)
        ARENA_APPEND(arena, names.values, names.count, columns->system);
    for (int i = 0; i < columns->prompt.count; i++)
        ARENA_APPEND(arena, names.values, names.count, columns->prompt.values[i]);
    ARENA_APPEND(arena, names.values, names.count,
                 columns->messages ? columns->messages : columns->completion);
    return names;
}
