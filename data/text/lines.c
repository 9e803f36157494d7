#include "data/text/lines.h"

#include "base/config/text_file.h"
#include "base/magic.h"
#include "base/os/extensions.h"
#include "base/words.h"
#include "data/text/records.h"
#include "data/text/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { READ_BYTES = 1 << 17 };

#define LONE_CR "its lines end in a carriage return alone; save it with LF or CRLF line ends"

struct Lines {
    const TextFiles *files;
    int file;       /* the one that is open, or is to be opened */
    gzFile stream;  /* NULL between files */
    bool exhausted; /* the stream has given all that it has */
    int64_t number;
    char *buffer; /* what is read and not yet lent lies from `start` to `end` */
    size_t start, end, capacity;
    Records *records; /* NULL for plain text */
    int64_t offset, skipped_records;
};

static bool fill(Lines *lines, Error *err)
{
    memmove(lines->buffer, lines->buffer + lines->start, lines->end - lines->start);
    lines->end -= lines->start;
    lines->start = 0;
    if (lines->capacity - lines->end < READ_BYTES) {
        char *grown = realloc(lines->buffer, lines->capacity * 2);
        if (!grown)
            return fail_memory(err, "no memory for a line of over %s", bytes_text(lines->end).text);
        lines->buffer = grown;
        lines->capacity *= 2;
    }
    int got = gzread(lines->stream, lines->buffer + lines->end, READ_BYTES);
    int status;
    gzerror(lines->stream, &status);
    if (status == Z_ERRNO)
        return refuse(err, "cannot read it: %s", strerror(errno));
    if (status != Z_OK)
        return refuse(err, "the gzip file is %s; fetch or compress it again",
                      status == Z_BUF_ERROR ? "cut off" : "damaged");
    lines->end += got;
    lines->exhausted = got < READ_BYTES;
    return true;
}

static bool check_beginning(Bytes beginning, Error *err)
{
    static const struct {
        const char *magic, *cause;
    } others[] = {
        {"\xFF\xFE", "UTF-16 or UTF-32; save it as UTF-8"},
        {"\xFE\xFF", "UTF-16; save it as UTF-8"},
        {"\x1F\x8B", "gzipped twice; unpack it once"},
        {"\x28\xB5\x2F\xFD", "compressed with Zstandard; unpack it, or use gzip"},
        {"\3757zXZ", "compressed with xz; unpack it, or use gzip"},
        {"BZh91AY&SY", "compressed with bzip2; unpack it, or use gzip"},
        {"PK\3\4", "a zip archive; unpack it"},
        {"PAR1\x15", "a Parquet file; read its columns with data.format: table, or export it as "
                     "text or JSON Lines"},
    };
    for (int i = 0; i < COUNT_OF(others); i++)
        if (bytes_start_with(beginning, others[i].magic))
            return refuse(err, "it is %s", others[i].cause);
    return true;
}

static bool open_file(Lines *lines, Error *err)
{
    lines->stream = gzopen(lines->files->paths[lines->file], "rbe");
    if (!lines->stream)
        return refuse(err, "cannot read it: %s", strerror(errno));
    lines->start = lines->end = lines->number = 0;
    return fill(lines, err) && check_beginning((Bytes){lines->buffer, lines->end}, err);
}

/* The bytes up to the next line feed, or to the end of the file. */
static bool cut_line(Bytes *text, Lines *lines, Error *err)
{
    for (size_t searched = 0;;) {
        const char *first = lines->buffer + lines->start;
        size_t held = lines->end - lines->start;
        const char *feed = memchr(first + searched, '\n', held - searched);
        *text = (Bytes){first, feed ? (size_t)(feed - first) : held};
        if (text->size > MAX_LINE_BYTES)
            return refuse(err, "the line is past the limit of %d MiB; %s", MAX_LINE_BYTES >> 20,
                          memchr(first, '\r', MAX_LINE_BYTES) ? LONE_CR : "break it into lines");
        if (feed || lines->exhausted) {
            lines->start += text->size + (feed != NULL);
            return true;
        }
        searched = held;
        if (!fill(lines, err))
            return false;
    }
}

/* Files that were joined may have a mark before any line. */
static Bytes trim(Bytes text)
{
    text = utf8_without_mark(text);
    while (text.size && ((const char *)text.data)[text.size - 1] == '\r')
        text.size--;
    return text;
}

static bool is_used_up(const Lines *lines)
{
    return lines->exhausted && lines->start == lines->end;
}

static bool check_line(Bytes text, const Lines *lines, Error *err)
{
    if (memchr(text.data, 0, text.size))
        return refuse(err, "it has a NUL byte, so it is binary or UTF-16; save text as UTF-8, and "
                           "read token ids with data.format: tokens");
    size_t valid = utf8_valid_bytes(text);
    if (valid < text.size)
        return refuse(err, "byte %zu of the line (0x%02X) is not UTF-8; save the file as UTF-8",
                      valid + 1, ((const uint8_t *)text.data)[valid]);
    /* Among other lines, a carriage return is part of the text. */
    bool is_only = lines->number == 1 && is_used_up(lines);
    return !is_only || !memchr(text.data, '\r', text.size) || refuse(err, LONE_CR);
}

/* Leaves `text` NULL where the line gives none. */
static bool read_line(Bytes *text, Lines *lines, Error *err)
{
    lines->number++;
    if (!cut_line(text, lines, err))
        return false;
    *text = trim(*text);
    if (!check_line(*text, lines, err))
        return false;
    if (lines->files->is_plain_stream) {
        /* An empty file may have been saved with a byte-order mark. */
        if (text->size == 0 && lines->buffer[lines->start - 1] != '\n')
            *text = (Bytes){0};
        return true;
    }
    bool is_blank = utf8_is_blank(*text);
    if (!is_blank && lines->records) {
        if (!records_read(text, lines->records, (char *)text->data, text->size, err))
            return false;
        is_blank = utf8_is_blank(*text);
        lines->skipped_records += is_blank;
    }
    if (is_blank)
        *text = (Bytes){0};
    return true;
}

static bool end_file(Lines *lines, Error *err)
{
    gzclose(lines->stream);
    lines->stream = NULL;
    lines->file++;
    return !lines->records || records_end_file(lines->records, err);
}

static bool is_named(const char *path, const char *pattern)
{
    return glob_matches_any_case(pattern, path);
}

/* Many data sets call JSON Lines .json, but among other files that may be a program's source. */
static const char *find_json_lines(const TextFiles *files)
{
    int named_json = 0;
    for (int i = 0; i < files->count; i++) {
        if (is_named(files->paths[i], "*.@(@(jsonl|ndjson)?(.gz)|json.gz)"))
            return files->paths[i];
        named_json += is_named(files->paths[i], "*.json");
    }
    return named_json && named_json == files->count ? files->paths[0] : NULL;
}

bool lines_open(Lines **lines, const TextFiles *files, Error *err)
{
    *lines = NULL;
    const char *json_lines = files->field ? NULL : find_json_lines(files);
    if (json_lines)
        return refuse(err,
                      "%s: it is named as JSON Lines; say which field holds the text, as in "
                      "data.field=text, or --field text for the tokenizer command",
                      json_lines);
    Lines *opened = malloc(sizeof *opened);
    char *buffer = malloc((size_t)2 * READ_BYTES);
    Records *records = files->field ? records_new(files->field) : NULL;
    if (!opened || !buffer || (files->field && !records)) {
        records_free(records);
        free(opened);
        free(buffer);
        return fail_memory(err, "no memory to read text");
    }
    *opened = (Lines){
        .files = files, .buffer = buffer, .capacity = (size_t)2 * READ_BYTES, .records = records};
    *lines = opened;
    return true;
}

bool lines_next(Line *line, Lines *lines, Error *err)
{
    *line = (Line){0};
    while (lines->file < lines->files->count) {
        const char *path = lines->files->paths[lines->file];
        if (!lines->stream && !open_file(lines, err))
            return fail_within(err, "%s", path);
        if (is_used_up(lines)) {
            if (!end_file(lines, err))
                return fail_within(err, "%s", path);
            continue;
        }
        Bytes text;
        if (!read_line(&text, lines, err))
            return fail_within(err, "%s:%" PRId64, path, lines->number);
        if (text.data) {
            *line = (Line){text, lines->file, lines->number, lines->offset, utf8_is_blank(text)};
            lines->offset += (int64_t)text.size + 1;
            break;
        }
    }
    return true;
}

int64_t lines_skipped_records(const Lines *lines)
{
    return lines->skipped_records;
}

void lines_close(Lines *lines)
{
    if (!lines)
        return;
    if (lines->stream)
        gzclose(lines->stream);
    records_free(lines->records);
    free(lines->buffer);
    free(lines);
}
