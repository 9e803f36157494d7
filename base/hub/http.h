/* Requests to the Hugging Face Hub, by libcurl. The user's token goes only to the hub's own origin,
 * and no message has it, a URL or a server's words. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/shape.h"

typedef struct HubClient HubClient;

typedef struct HubReply {
    long status;
    ShortText commit, etag, error_code; /* as the server sent them, or "" */
    int64_t size;                       /* of the file; -1 if it is not told */
} HubReply;

/* Takes a body as it comes. `is_whole` says that the server ignored the range that was asked for.
 */
typedef struct HubSink {
    bool (*write)(const void *bytes, size_t size, bool is_whole, void *context);
    void *context;
} HubSink;

bool hub_client_new(HubClient **client, Error *err);
/* May be called with NULL. */
void hub_client_free(HubClient *client);
bool hub_client_has_token(const HubClient *client);

/* `path` follows the endpoint. Any status is a success. */
bool hub_head(HubReply *reply, HubClient *client, const char *path, Error *err);
/* The file from `offset` on. Only a status of 200 or 206 is a success. */
bool hub_get(HubClient *client, const char *path, int64_t offset, HubSink sink, Error *err);
