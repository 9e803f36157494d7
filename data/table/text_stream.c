#include "data/table/text_stream.h"

#include "base/config/text_file.h"
#include "base/magic.h"
#include "base/memory.h"
#include "base/words.h"
#include "data/text/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>

/* A byte of any encoding becomes at most 12 of UTF-8, as in TSCII. */
enum { READ_BYTES = 1 << 16, DECODED_BYTES = 12 * READ_BYTES };

typedef struct Decoder {
    iconv_t converter;
    const char *encoding;
    bool is_stuck; /* at bytes that are not in the encoding */
    size_t held;
    char input[READ_BYTES];
} Decoder;

/* What a byte-order mark says, which outranks data.encoding. */
static const char *marked_encoding(Bytes start)
{
    if (bytes_hold_at(start, 0, MAGIC("\xFF\xFE\0\0")) ||
        bytes_hold_at(start, 0, MAGIC("\0\0\xFE\xFF")))
        return "UTF-32";
    if (bytes_start_with(start, "\xFF\xFE") || bytes_start_with(start, "\xFE\xFF"))
        return "UTF-16";
    return utf8_without_mark(start).size < start.size ? "UTF-8" : NULL;
}

static bool check_not_binary(Bytes start, Error *err)
{
    static const struct {
        size_t offset;
        const char *magic, *cause;
    } others[] = {
        {0, "\xD0\xCF\x11\xE0", "an Excel workbook or its like; save the sheet as CSV UTF-8"},
        {0, PARQUET_MAGIC, "a compressed Parquet file; unpack it"},
        {0, "ARROW1", "an Arrow or Feather file; save it as Parquet"},
        {0, "\xFF\xFF\xFF\xFF", "an Arrow stream; save it as Parquet, as with Dataset.to_parquet"},
        {0, "SQLite format 3", "an SQLite database; export the table as CSV"},
        {0, "\x89HDF", "an HDF5 file; save the table as CSV or Parquet"},
        {0, "\x80\x04\x95", "a Python pickle; save the table as CSV or Parquet"},
        {0, "\x80\x05\x95", "a Python pickle; save the table as CSV or Parquet"},
        {0, "\x93NUMPY", "a NumPy array; read it with data.format: npy"},
        {0, "%PDF-", "a PDF document, and no table"},
        {0, "<!DOCTYPE html", "a web page; download the raw file"},
        {0, "version https://git-lfs", "a pointer of Git LFS; fetch the file with `git lfs pull`"},
        {0, "\x1F\x8B", "compressed twice; unpack it once"},
        {257, "ustar", "a tar archive; unpack it, and name the table"},
    };
    for (int i = 0; i < COUNT_OF(others); i++) {
        Bytes magic = {others[i].magic, strlen(others[i].magic)};
        bool may_be_text = others[i].offset && !memchr(start.data, 0, start.size);
        if (bytes_hold_at(start, others[i].offset, magic) && !may_be_text)
            return refuse(err, "it is %s", others[i].cause);
    }
    return true;
}

static bool start_decoder(TextStream *stream, const char *encoding, Bytes start, Error *err)
{
    /* With a suffix such as //IGNORE, iconv would drop text in silence. */
    iconv_t converter = iconv_open("UTF-8", strchr(encoding, '/') ? "?" : encoding);
    if ((intptr_t)converter == -1)
        return refuse(err,
                      "data.encoding: %s is not known; `iconv --list` has the names, such as "
                      "latin1, cp1252 and utf-16le",
                      word_quoted(encoding).text);
    Decoder *decoder = stream->decoder = MEMORY_NEW(Decoder);
    decoder->converter = converter;
    decoder->encoding = encoding;
    decoder->held = start.size;
    memcpy(decoder->input, start.data, start.size);
    return true;
}

/* Text before a bad byte is given first, so that the error has its line. */
static bool decode(size_t *size, TextStream *stream, Error *err)
{
    Decoder *decoder = stream->decoder;
    if (decoder->is_stuck)
        return refuse(err, "it is not %s here; set data.encoding to the file's", decoder->encoding);
    size_t room = READ_BYTES - decoder->held, got;
    if (!byte_stream_read(&got, stream->bytes, decoder->input + decoder->held, room, err))
        return false;
    decoder->held += got;
    char *in = decoder->input, *out = stream->end;
    size_t out_room = DECODED_BYTES;
    bool is_last = got < room;
    if (iconv(decoder->converter, &in, &decoder->held, &out, &out_room) == (size_t)-1)
        decoder->is_stuck = errno == EILSEQ || is_last;
    memmove(decoder->input, in, decoder->held);
    stream->is_exhausted = is_last && !decoder->is_stuck;
    if (stream->is_exhausted) /* Some encodings hold a letter back, in case an accent follows. */
        iconv(decoder->converter, NULL, NULL, &out, &out_room);
    *size = out - stream->end;
    return true;
}

size_t text_unify_line_ends(char *text, size_t size)
{
    char *end = text + size, *out = text, *pending = text;
    for (char *at; (at = memchr(pending, '\r', end - pending));) {
        memmove(out, pending, at - pending);
        out += at - pending;
        *out++ = '\n';
        pending = at + 1 + (at + 1 < end && at[1] == '\n');
    }
    if (out != pending)
        memmove(out, pending, end - pending);
    return out - text + (end - pending);
}

/* Takes in the bytes that were put at the end. */
static void extend(TextStream *stream, size_t size)
{
    if (size == 0)
        return;
    char *added = stream->end;
    bool ends_pair = stream->follows_return && *added == '\n';
    stream->follows_return = added[size - 1] == '\r';
    if (ends_pair)
        memmove(added, added + 1, --size);
    stream->end += text_unify_line_ends(added, size);
}

static bool make_room(TextStream *stream, Error *err)
{
    size_t held = stream->end - stream->start;
    if (held > MAX_ROW_BYTES)
        return refuse(err, "the row is past the limit of %d MiB", MAX_ROW_BYTES >> 20);
    if (stream->start != stream->buffer)
        memmove(stream->buffer, stream->start, held);
    size_t needed = held + (stream->decoder ? DECODED_BYTES : READ_BYTES) + 1;
    char *buffer = needed > stream->capacity ? realloc(stream->buffer, 2 * needed) : stream->buffer;
    if (!buffer)
        return fail_memory(err, "no memory for a row of over %s", bytes_text((int64_t)held).text);
    if (needed > stream->capacity)
        stream->capacity = 2 * needed;
    stream->start = stream->buffer = buffer;
    stream->end = buffer + held;
    return true;
}

static bool read_plain(size_t *size, TextStream *stream, Error *err)
{
    if (!byte_stream_read(size, stream->bytes, stream->end, READ_BYTES, err))
        return false;
    stream->is_exhausted = *size < READ_BYTES;
    return true;
}

bool text_stream_fill(TextStream *stream, Error *err)
{
    size_t size;
    if (!make_room(stream, err))
        return false;
    if (stream->decoder ? !decode(&size, stream, err) : !read_plain(&size, stream, err))
        return false;
    extend(stream, size);
    return true;
}

bool text_stream_open(TextStream *stream, const char *path, const char *encoding, Error *err)
{
    *stream = (TextStream){.line = 1, .path = path, .encoding = encoding};
    size_t size;
    if (!byte_stream_open(&stream->bytes, path, err) || !make_room(stream, err) ||
        !read_plain(&size, stream, err))
        return false;
    Bytes start = {stream->start, size};
    if (!check_not_binary(start, err))
        return false;
    if (marked_encoding(start))
        encoding = marked_encoding(start);
    if (!encoding || strcmp(encoding, "UTF-8") == 0) {
        extend(stream, size);
    } else if (!start_decoder(stream, encoding, start, err) || !text_stream_fill(stream, err)) {
        return false;
    }
    stream->start =
        (char *)utf8_without_mark((Bytes){stream->start, stream->end - stream->start}).data;
    return true;
}

bool text_stream_rewind(TextStream *stream, Error *err)
{
    const char *path = stream->path, *encoding = stream->encoding;
    text_stream_close(stream);
    return text_stream_open(stream, path, encoding, err);
}

void text_stream_close(TextStream *stream)
{
    byte_stream_close(stream->bytes);
    if (stream->decoder)
        iconv_close(stream->decoder->converter);
    free(stream->decoder);
    free(stream->buffer);
    *stream = (TextStream){0};
}

/* Whether every byte is from 1 to 127, as in most lines. The last word overlaps the one before. */
static bool is_ascii(Bytes text)
{
    const uint64_t ones = 0x0101010101010101;
    uint64_t word, bits = 0;
    if (text.size < sizeof word)
        return false;
    for (size_t at = 0; at < text.size; at += sizeof word) {
        size_t last = text.size - sizeof word;
        memcpy(&word, (const char *)text.data + (at < last ? at : last), sizeof word);
        bits |= word | (word - ones);
    }
    return !(bits & 0x80 * ones);
}

bool text_check(Bytes text, Error *err)
{
    if (is_ascii(text))
        return true;
    if (memchr(text.data, 0, text.size))
        return refuse(err, "it has a NUL byte, so it is binary, or UTF-16 without a byte-order "
                           "mark; save it as CSV UTF-8, or set data.encoding=utf-16le");
    size_t valid = utf8_valid_bytes(text);
    if (valid < text.size)
        return refuse(err,
                      "byte %zu (0x%02X) is not UTF-8; save the file as UTF-8, or name its "
                      "encoding, as in data.encoding=cp1252",
                      valid + 1, ((const uint8_t *)text.data)[valid]);
    return true;
}

bool text_stream_line(char **text, size_t *size, TextStream *stream, Error *err)
{
    char *feed;
    for (size_t searched = 0;;) {
        size_t held = stream->end - stream->start;
        feed = memchr(stream->start + searched, '\n', held - searched);
        if (feed || stream->is_exhausted)
            break;
        searched = held;
        if (!text_stream_fill(stream, err))
            return false;
    }
    *text = NULL;
    if (stream->start == stream->end)
        return true;
    char *end = feed ? feed : stream->end;
    /* Files that were joined may have a mark before any line. */
    Bytes line = utf8_without_mark((Bytes){stream->start, end - stream->start});
    if (!text_check(line, err))
        return false;
    *end = 0;
    *text = (char *)line.data;
    *size = line.size;
    stream->start = end + (feed != NULL);
    stream->line++;
    return true;
}
