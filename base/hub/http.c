#include "base/hub/http.h"

#include "base/config/text_file.h"
#include "base/hub/reference.h"
#include "base/memory.h"
#include "base/os/library.h"
#include "base/os/platform.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

enum { MAX_REDIRECTS = 10, DEFAULT_TIMEOUT_SECONDS = 10 };

#define CURL_FUNCTIONS(X) \
    X(curl_easy_init)     \
    X(curl_easy_cleanup)  \
    X(curl_easy_reset)    \
    X(curl_easy_setopt) X(curl_easy_perform) X(curl_easy_getinfo) X(curl_easy_strerror)
#define CURL_SYMBOL(function) LIBRARY_SYMBOL(curl, function)

static struct {
    CURL_FUNCTIONS(LIBRARY_MEMBER)
} curl;
static const Symbol symbols[] = {CURL_FUNCTIONS(CURL_SYMBOL)};
static Library library = {CURL_FILE, "downloads need libcurl, which Debian has as libcurl4",
                          symbols, .symbol_count = COUNT_OF(symbols)};

struct HubClient {
    Arena arena;
    CURL *handle;
    const char *endpoint;
    const char *origin; /* with its last slash, so that no other host's URL starts with it */
    const char *token;  /* NULL without one */
};

typedef struct Exchange {
    HubClient *client;
    HubReply reply;
    const HubSink *sink; /* NULL for HEAD */
    int64_t offset;
    /* Of the last response, which may be a redirect. */
    ShortText etag;
    int64_t length;
} Exchange;

/* NULL if it is not set, or is empty. */
static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static const char *stored_token(Arena *arena)
{
    const char *path = variable("HF_TOKEN_PATH"), *home;
    Error ignored;
    if (!path && hub_home(&home, arena, &ignored))
        path = folder_file(arena, home, "token");
    Bytes text;
    if (!path || !text_file_read(&text, arena, path, &ignored))
        return "";
    return arena_format(arena, "%.*s", (int)text.size, (const char *)text.data);
}

static bool find_token(HubClient *client, Error *err)
{
    if (hub_switch_is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return true;
    const char *text = variable("HF_TOKEN") ? variable("HF_TOKEN") : stored_token(&client->arena);
    const char *spaces = " \t\r\n";
    text += strspn(text, spaces);
    int size = 0;
    while (text[size] > ' ' && text[size] <= '~')
        size++;
    if (text[size + strspn(text + size, spaces)])
        return refuse(err, "the token in HF_TOKEN or Hugging Face's token file is not one word of "
                           "ASCII; copy it again");
    client->token = size ? arena_format(&client->arena, "%.*s", size, text) : NULL;
    return true;
}

static bool find_endpoint(HubClient *client, Error *err)
{
    const char *url = variable("HF_ENDPOINT") ? variable("HF_ENDPOINT") : "https://huggingface.co";
    if (!starts_with(url, "https://") && !starts_with(url, "http://"))
        return refuse(err, "HF_ENDPOINT must start with https:// or http://");
    int size = (int)strlen(url);
    client->endpoint = arena_format(&client->arena, "%.*s", size - (url[size - 1] == '/'), url);
    const char *host = strchr(url, '/') + 2;
    client->origin =
        arena_format(&client->arena, "%.*s/", (int)(host - url + strcspn(host, "/")), url);
    return true;
}

bool hub_client_new(HubClient **client, Error *err)
{
    HubClient *made = MEMORY_NEW(HubClient);
    bool is_ready =
        find_endpoint(made, err) && find_token(made, err) && library_load(&library, err);
    if (is_ready) {
        made->handle = curl.curl_easy_init();
        is_ready = made->handle || fail(err, "libcurl cannot start");
    }
    if (!is_ready)
        hub_client_free(made);
    *client = is_ready ? made : NULL;
    return is_ready;
}

void hub_client_free(HubClient *client)
{
    if (!client)
        return;
    if (client->handle)
        curl.curl_easy_cleanup(client->handle);
    arena_free(&client->arena);
    free(client);
}

bool hub_client_has_token(const HubClient *client)
{
    return client->token != NULL;
}

/* A value without its spaces, and without an entity tag's quotes and mark of weakness. */
static bool header_value(ShortText *value, const char *line, const char *name)
{
    if (!starts_with(line, name))
        return false;
    const char *text = line + strlen(name);
    text += strspn(text, " \t");
    text += starts_with(text, "W/") ? 2 : 0;
    text += *text == '"';
    *value = short_text("%.*s", (int)strcspn(text, "\" \t\r\n"), text);
    return true;
}

static size_t on_header(const char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    Exchange *exchange = context;
    HubReply *reply = &exchange->reply;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)size, bytes);
    header_value(&reply->commit, line, "x-repo-commit:");
    header_value(&reply->error_code, line, "x-error-code:");
    header_value(&reply->etag, line, "x-linked-etag:");
    header_value(&exchange->etag, line, "etag:");
    ShortText number;
    if (header_value(&number, line, "x-linked-size:"))
        reply->size = strtoll(number.text, NULL, 10);
    if (header_value(&number, line, "content-length:"))
        exchange->length = strtoll(number.text, NULL, 10);
    return size;
}

/* The page of a redirect or an error is dropped. Returning less than the size ends the transfer. */
static size_t on_body(const char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    Exchange *exchange = context;
    long status = 0;
    curl.curl_easy_getinfo(exchange->client->handle, CURLINFO_RESPONSE_CODE, &status);
    if (!exchange->sink || (status != 200 && status != 206))
        return size;
    return exchange->sink->write(bytes, size, status == 200, exchange->sink->context) ? size : 0;
}

static long timeout_seconds(const char *name)
{
    long seconds = variable(name) ? strtol(variable(name), NULL, 10) : 0;
    return seconds > 0 ? smaller(seconds, INT16_MAX) : DEFAULT_TIMEOUT_SECONDS;
}

#define SET(option, value) curl.curl_easy_setopt(client->handle, CURLOPT_##option, value)

static void configure(Exchange *exchange, const char *url)
{
    HubClient *client = exchange->client;
    curl.curl_easy_reset(client->handle);
    SET(URL, url);
    SET(USERAGENT, "lockstep");
    SET(NOBODY, (long)!exchange->sink);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, exchange);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, exchange);
    if (exchange->offset)
        SET(RANGE, short_text("%" PRId64 "-", exchange->offset).text);

    long seconds =
        timeout_seconds(exchange->sink ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT");
    SET(CONNECTTIMEOUT, seconds);
    SET(LOW_SPEED_TIME, seconds);
    SET(LOW_SPEED_LIMIT, 1L);
    /* huggingface_hub trusts these, as for a company's proxy. libcurl alone does not. */
    if (variable("SSL_CERT_FILE"))
        SET(CAINFO, variable("SSL_CERT_FILE"));
    if (variable("SSL_CERT_DIR"))
        SET(CAPATH, variable("SSL_CERT_DIR"));
    if (client->token && starts_with(url, client->origin)) {
        SET(HTTPAUTH, CURLAUTH_BEARER);
        SET(XOAUTH2_BEARER, client->token);
    }
}

/* Follows redirects itself, since the hub describes a large file in the redirect to its storage. */
static bool perform(Exchange *exchange, const char *path, Error *err)
{
    HubClient *client = exchange->client;
    HubReply *reply = &exchange->reply;
    ScratchArena arena = {0};
    const char *url = arena_format(&arena, "%s/%s", client->endpoint, path);
    reply->size = -1;
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        exchange->etag = (ShortText){""};
        exchange->length = -1;
        configure(exchange, url);
        CURLcode code = curl.curl_easy_perform(client->handle);
        const char *next = NULL;
        curl.curl_easy_getinfo(client->handle, CURLINFO_RESPONSE_CODE, &reply->status);
        curl.curl_easy_getinfo(client->handle, CURLINFO_REDIRECT_URL, &next);
        if (code != CURLE_OK)
            return fail(err, "%s", curl.curl_easy_strerror(code));
        bool is_described = !exchange->sink && *reply->etag.text && reply->size >= 0;
        if (!next || is_described)
            return true;
        bool may_be_plain = starts_with(url, "http://");
        if (!starts_with(next, "https://") && !(may_be_plain && starts_with(next, "http://")))
            return fail(err, "the server redirects to an address that is not https");
        url = arena_format(&arena, "%s", next);
    }
    return fail(err, "the server redirects more than %d times", MAX_REDIRECTS);
}

bool hub_head(HubReply *reply, HubClient *client, const char *path, Error *err)
{
    Exchange exchange = {.client = client};
    if (!perform(&exchange, path, err))
        return false;
    *reply = exchange.reply;
    if (!*reply->etag.text)
        reply->etag = exchange.etag;
    if (reply->size < 0)
        reply->size = exchange.length;
    return true;
}

bool hub_get(HubClient *client, const char *path, int64_t offset, HubSink sink, Error *err)
{
    Exchange exchange = {.client = client, .sink = &sink, .offset = offset};
    if (!perform(&exchange, path, err))
        return false;
    long status = exchange.reply.status;
    return status == 200 || status == 206 ||
           fail(err, "the server answers with status %ld", status);
}
