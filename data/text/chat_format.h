/* `data.chat_format`: the markers between which a conversation's messages become one text. */
#pragma once

#include "base/config/settings.h"
#include "data/tokenizer/tokenizer.h"

/* Stands for a message in the pattern of its turn. */
#define CHAT_CONTENT "{content}"

#define CHAT_MARKERS_REMEDY \
    "give the markers, as in {user: \"Q: {content}\\n\", assistant: \"A:\\n{content}\"}"
#define CHAT_FORMAT_REMEDY "set this key to chatml, llama3, qwen3 or none, or " CHAT_MARKERS_REMEDY

typedef enum ChatType {
    CHAT_AUTO,
    CHAT_NONE,
    CHAT_CHATML,
    CHAT_LLAMA3,
    CHAT_QWEN3, /* ChatML, where the last answer starts with a <think> block and no other has one */
    CHAT_MARKERS,
} ChatType;

/* A zeroed one is `auto`. */
typedef struct ChatFormat {
    Origin origin;
    Choice type;
    bool trim;
    const char *begin;                     /* comes before the first turn */
    const char *system, *user, *assistant; /* patterns; `system` may stay NULL */
    const char *default_system;            /* for a conversation without one; or NULL */
} ChatFormat;

extern const Section chat_format_section;

/* Fills in what the recipe leaves open. `auto` becomes the format of the tokenizer's chat template,
 * or `none` if it has no template. Afterwards a special token follows the assistant's content. A
 * format that is resolved stays as it is, and a run's recipe holds such a one. */
bool chat_format_resolve(ChatFormat *format, const Tokenizer *tokenizer, Arena *arena, Error *err);

/* Of a resolved format: the token that ends each answer. */
int32_t chat_format_end_token(const ChatFormat *format, const Tokenizer *tokenizer);

/* A Jinja template that renders a resolved format; NULL where the tokenizer's own already does. */
const char *chat_format_template(Arena *arena, const ChatFormat *format,
                                 const Tokenizer *tokenizer);

/* The longest special token that a marker starts with, or NO_TOKEN. */
int32_t chat_leading_token(const Tokenizer *tokenizer, const char *marker);
