/* Turns a conversation into ids. Each answer is tokenized apart from what precedes it, as it is
 * when a model writes it. Only markers yield special tokens: within a message, one's name is text.
 */
#pragma once

#include "data/text/chat_format.h"

typedef enum Role { ROLE_SYSTEM, ROLE_USER, ROLE_ASSISTANT, ROLE_COUNT } Role;

typedef struct Message {
    Role role;
    const char *content;
    bool is_target; /* an answer that has a loss */
} Message;

typedef struct Conversation {
    Message *messages;
    int count;
} Conversation;

/* Is set in the ids of an answer that has a loss, and in its end token. */
enum { TARGET_BIT = 1 << 30 };

/* For one thread. The tokenizer outlives it. */
typedef struct ChatEncoder ChatEncoder;

/* The format must be resolved. That of a run on prompts and answers is data.chat_format in its
 * recipe. For pretrained weights, that key is `auto`, and resolves by their tokenizer. */
bool chat_encoder_new(ChatEncoder **encoder, const ChatFormat *format, const Tokenizer *tokenizer,
                      Error *err);
/* May be called with NULL. */
void chat_encoder_free(ChatEncoder *encoder);

/* These two lend the ids until the next call. */

/* Of a conversation that ends with an answer: the ids up to its end token. */
bool chat_encode_record(Tokens *tokens, ChatEncoder *encoder, Conversation conversation,
                        Error *err);
/* Of one that awaits an answer: the ids with the generation prompt. The answer is to stop at
 * chat_format_end_token. */
bool chat_encode_prompt(Tokens *tokens, ChatEncoder *encoder, Conversation conversation,
                        Error *err);
