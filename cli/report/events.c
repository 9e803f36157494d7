/* The file is a series of TFRecords, each a protocol buffer of TensorBoard's event.proto. */
#include "cli/report/events.h"

#include "cli/report/page.h"
#include "cli/run/folder.h"
#include "cli/run/metrics.h"
#include "cli/show/output.h"

#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FILE_PREFIX "events.out.tfevents."
#define FILE_SUFFIX ".lockstep"

enum { PAUSE_SECONDS = 1, MOST_TAG_BYTES = 80 };

/* The first byte of each field: its number, then its wire type. */
enum {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    EVENT_SESSION_LOG = 7 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5,
    SESSION_STATUS = 1 << 3,
    SESSION_START = 1,
};

struct Events {
    Arena arena;
    const char *folder;
    const char *path;
    FILE *file;
    MetricsCursor cursor;
    double origin; /* an event's time is this and the training time */
    uint32_t crc_table[256];
    bool failed;
    Error failure;

    pthread_t follower;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    bool finishing;
};

typedef struct EventsMessage {
    size_t size;
    uint8_t bytes[METRICS_MAX_NUMBERS * (MOST_TAG_BYTES + 16) + 32];
} EventsMessage;

static void put_integer(EventsMessage *message, uint8_t field, uint64_t value)
{
    message->bytes[message->size++] = field;
    for (; value >= 0x80; value >>= 7)
        message->bytes[message->size++] = (uint8_t)(value | 0x80);
    message->bytes[message->size++] = (uint8_t)value;
}

/* A number of fixed size is little-endian, as the host is; anything else follows its length. */
static void put_bytes(EventsMessage *message, uint8_t field, const void *bytes, size_t size)
{
    if ((field & 7) == 2)
        put_integer(message, field, size);
    else
        message->bytes[message->size++] = field;
    memcpy(message->bytes + message->size, bytes, size);
    message->size += size;
}

/* CRC-32C, which zlib lacks. */
static void fill_crc_table(uint32_t table[256])
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0x82F63B78 : 0);
    }
}

static void write_checked(Events *events, const void *bytes, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++)
        crc = crc >> 8 ^ events->crc_table[(uint8_t)crc ^ ((const uint8_t *)bytes)[i]];
    uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
    fwrite(bytes, size, 1, events->file);
    fwrite(&masked, sizeof masked, 1, events->file);
}

static void write_event(Events *events, double seconds, uint64_t step, uint8_t field, Bytes content)
{
    EventsMessage event;
    event.size = 0;
    double wall_time = events->origin + seconds;
    put_bytes(&event, EVENT_WALL_TIME, &wall_time, sizeof wall_time);
    put_integer(&event, EVENT_STEP, step);
    put_bytes(&event, field, content.data, content.size);
    write_checked(events, &(uint64_t){event.size}, sizeof(uint64_t));
    write_checked(events, event.bytes, event.size);
}

static void write_line(void *context, const MetricsLine *line)
{
    double step = metrics_number(line, "step");
    if (!(step >= 0 && step < 0x1p63))
        return;
    EventsMessage summary;
    summary.size = 0;
    for (int i = 0; i < line->count; i++) {
        const char *key = line->keys[i];
        if (isnan(line->values[i]) || strcmp(key, "step") == 0)
            continue;
        char tag[MOST_TAG_BYTES];
        const char *group = strstr(key, "_seconds") ? "time/" : "";
        snprintf(tag, sizeof tag, "%s%s/%s", group, line->validates ? "valid" : "train", key);
        EventsMessage value;
        value.size = 0;
        put_bytes(&value, VALUE_TAG, tag, strlen(tag));
        put_bytes(&value, VALUE_SIMPLE, &(float){(float)line->values[i]}, sizeof(float));
        put_bytes(&summary, SUMMARY_VALUE, value.bytes, value.size);
    }
    write_event(context, fmax(metrics_number(line, "training_seconds"), 0), (uint64_t)step,
                EVENT_SUMMARY, (Bytes){summary.bytes, summary.size});
}

static bool write_failed(const Events *events, Error *err)
{
    return fail(err, "cannot write %s: %s", events->path, strerror(errno));
}

static void catch_up(Events *events)
{
    Error *err = &events->failure;
    events->failed =
        events->failed ||
        !metrics_visit(&events->cursor, events->folder, write_line, events, err) ||
        !((fflush(events->file) == 0 && !ferror(events->file)) || write_failed(events, err));
}

/* The folder's event files that are ours. */
static bool find_files(FileNames *ours, Arena *arena, const char *folder, Error *err)
{
    *ours = (FileNames){0};
    FileNames all;
    if (!folder_list(&all, arena, folder, err))
        return false;
    for (int i = 0; i < all.count; i++)
        if (fnmatch(FILE_PREFIX "*" FILE_SUFFIX, all.names[i], 0) == 0)
            ARENA_APPEND(arena, ours->names, ours->count, all.names[i]);
    return true;
}

/* A TensorBoard that is watching moves on to a file with a later name, and forgets the steps that
 * it has read when that file says that a session starts. */
static bool events_open(Events *events, const char *folder, double seconds, Error *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Arena *arena = &events->arena;
    events->folder = arena_format(arena, "%s", folder);
    events->path = folder_file(arena, folder,
                               arena_format(arena, FILE_PREFIX "%lld.%09ld" FILE_SUFFIX,
                                            (long long)now.tv_sec, now.tv_nsec));
    events->origin = (double)now.tv_sec - seconds;
    FileNames earlier;
    if (!find_files(&earlier, arena, folder, err))
        return false;
    for (int i = 0; i < earlier.count; i++)
        unlink(folder_file(arena, folder, earlier.names[i]));
    events->file = fopen(events->path, "wbe");
    if (!events->file)
        return write_failed(events, err);
    fill_crc_table(events->crc_table);
    static const char version[] = "brain.Event:2";
    static const uint8_t start[] = {SESSION_STATUS, SESSION_START};
    write_event(events, 0, 0, EVENT_FILE_VERSION, (Bytes){version, strlen(version)});
    write_event(events, 0, 0, EVENT_SESSION_LOG, (Bytes){start, sizeof start});
    return true;
}

/* A file that is not whole goes, so that `report` can supply another. */
static bool events_close(Events *events, Error *err)
{
    catch_up(events);
    if (fclose(events->file) != 0 && !events->failed)
        events->failed = !write_failed(events, &events->failure);
    if (events->failed) {
        *err = events->failure;
        unlink(events->path);
    }
    return !events->failed;
}

static void *follow(void *context)
{
    Events *events = context;
    pthread_mutex_lock(&events->mutex);
    while (!events->finishing) {
        catch_up(events);
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += PAUSE_SECONDS;
        pthread_cond_timedwait(&events->wake, &events->mutex, &deadline);
    }
    pthread_mutex_unlock(&events->mutex);
    return NULL;
}

/* Signals are for the threads that train. */
static bool start_follower(Events *events, Error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&events->follower, NULL, follow, events);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!cause)
        return true;
    fclose(events->file);
    unlink(events->path);
    return fail(err, "cannot start a thread to write %s: %s", events->path, strerror(cause));
}

static void events_free(Events *events)
{
    Arena arena = events->arena;
    arena_free(&arena);
}

bool events_follow(Events **result, const char *folder, double seconds, Error *err)
{
    Arena arena = {0};
    Events *events = ARENA_NEW(&arena, Events, 1);
    *events = (Events){arena, .mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    bool started = events_open(events, folder, seconds, err) && start_follower(events, err);
    *result = started ? events : NULL;
    if (!started)
        events_free(events);
    return started;
}

bool events_finish(Events *events, Error *err)
{
    if (!events)
        return true;
    pthread_mutex_lock(&events->mutex);
    events->finishing = true;
    pthread_cond_signal(&events->wake);
    pthread_mutex_unlock(&events->mutex);
    pthread_join(events->follower, NULL);
    bool written = events_close(events, err);
    events_free(events);
    return written;
}

bool events_rewrite(const char *folder, Error *err)
{
    json_t *summary = folder_read_json(folder, FILE_SUMMARY);
    double seconds = fmax(json_number_at(summary, "training_seconds"), 0);
    json_decref(summary);
    Events events = {0};
    bool written = events_open(&events, folder, seconds, err) && events_close(&events, err);
    events_free(&events);
    return written;
}

bool events_supply(const char *folder, Error *err)
{
    Arena arena = {0};
    FileNames files;
    bool listed = find_files(&files, &arena, folder, err);
    arena_free(&arena);
    return listed && (files.count || events_rewrite(folder, err));
}
