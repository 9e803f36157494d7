/* The file is a series of TFRecords, each a protocol buffer of TensorBoard's event.proto. */
#include "cli/report/events.h"

#include "base/protobuf.h"
#include "cli/run/folder.h"
#include "cli/run/metrics.h"

#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FILE_PREFIX "events.out.tfevents."
#define FILE_SUFFIX ".lockstep"

/* The numbers of the fields. */
enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP,
    EVENT_FILE_VERSION,
    EVENT_SUMMARY = 5,
    EVENT_SESSION_LOG = 7
};
enum { SUMMARY_VALUE = 1 };
enum { VALUE_TAG = 1, VALUE_SIMPLE };
enum { SESSION_STATUS = 1 };

enum { SESSION_START = 1 };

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

/* Completes an event that has its content, and writes it. */
static void write_event(Events *events, Protobuf *event, double seconds, int64_t step)
{
    protobuf_double(event, EVENT_WALL_TIME, events->origin + seconds);
    protobuf_integer(event, EVENT_STEP, step);
    write_checked(events, &(uint64_t){event->size}, sizeof(uint64_t));
    write_checked(events, event->bytes, event->size);
}

static void write_line(void *context, json_t *line)
{
    double step = json_number_at(line, "step");
    if (!(step >= 0 && step < 0x1p63))
        return;
    ScratchArena arena = {0};
    Protobuf summary = {.arena = &arena};
    const char *split = metrics_is_validation(line) ? "valid" : "train";
    const char *key;
    json_t *number;
    json_object_foreach (line, key, number) {
        if (!json_is_number(number) || strcmp(key, "step") == 0)
            continue;
        const char *group = strstr(key, "_seconds") ? "time/" : "";
        Protobuf value = {.arena = &arena};
        protobuf_string(&value, VALUE_TAG, arena_format(&arena, "%s%s/%s", group, split, key));
        protobuf_float(&value, VALUE_SIMPLE, (float)json_number_value(number));
        protobuf_message(&summary, SUMMARY_VALUE, &value);
    }
    Protobuf event = {.arena = &arena};
    protobuf_message(&event, EVENT_SUMMARY, &summary);
    write_event(context, &event, fmax(json_number_at(line, "training_seconds"), 0), (int64_t)step);
}

static void write_session_start(Events *events)
{
    Protobuf version = {.arena = &events->arena};
    protobuf_string(&version, EVENT_FILE_VERSION, "brain.Event:2");
    write_event(events, &version, 0, 0);

    Protobuf session = {.arena = &events->arena};
    protobuf_integer(&session, SESSION_STATUS, SESSION_START);
    Protobuf start = {.arena = &events->arena};
    protobuf_message(&start, EVENT_SESSION_LOG, &session);
    write_event(events, &start, 0, 0);
}

void events_write(Events *events, json_t *line)
{
    if (!events->file || events->cause)
        return;
    write_line(events, line);
    if (fflush(events->file) != 0)
        events->cause = errno;
}

/* The folder's event files that Lockstep wrote. */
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
static bool replace_file(Events *events, const char *folder, double seconds, Error *err)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Arena *arena = &events->arena;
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
        return fail(err, "cannot write %s: %s", events->path, strerror(errno));
    fill_crc_table(events->crc_table);
    write_session_start(events);
    return true;
}

bool events_open(Events *events, const char *folder, double seconds, Error *err)
{
    if (replace_file(events, folder, seconds, err) &&
        metrics_visit(folder, write_line, events, err))
        return true;
    events->cause = ECANCELED;
    events_close(events, &(Error){0});
    return false;
}

bool events_close(Events *events, Error *err)
{
    bool written = true;
    if (events->file) {
        bool lost_some = ferror(events->file);
        if ((fclose(events->file) != 0 || lost_some) && !events->cause)
            events->cause = errno;
        /* An incomplete file is removed, so that `lockstep report` writes another. */
        if (events->cause) {
            unlink(events->path);
            written = fail(err, "cannot write %s: %s", events->path, strerror(events->cause));
        }
    }
    arena_free(&events->arena);
    *events = (Events){0};
    return written;
}

bool events_rewrite(const char *folder, Error *err)
{
    double seconds = fmax(folder_read_number(folder, FILE_SUMMARY, "training_seconds"), 0);
    Events events = {0};
    return events_open(&events, folder, seconds, err) && events_close(&events, err);
}

bool events_supply(const char *folder, Error *err)
{
    ScratchArena arena = {0};
    FileNames files;
    return find_files(&files, &arena, folder, err) && (files.count || events_rewrite(folder, err));
}
