/* A table's row as a conversation: a prompt and its answer, or a list of messages. */
#pragma once

#include "data/table/rows.h"
#include "data/text/chat.h"

/* Gives `columns` the recipe's, or else those of the table at `path` that have the usual names. */
bool conversation_find_columns(ColumnSettings *columns, const DataSettings *settings,
                               const char *path, Arena *arena, Error *err);

/* In the order in which conversation_read wants a row's cells. */
Texts conversation_columns(Arena *arena, const ColumnSettings *columns);

/* The conversation ends with its last answer that has a loss. It has no messages if it lacks such
 * an answer, or if a prompt or an answer is empty. It may borrow the row's text. */
bool conversation_read(Conversation *conversation, const ColumnSettings *columns,
                       const InputRow *row, Arena *arena, Error *err);
