#include "data/text/token_files.h"

#include "base/magic.h"
#include "data/text/mapping.h"
#include "data/text/utf8.h"

typedef struct Header {
    int32_t magic, version;
    uint32_t tokens;
    int32_t unused[253];
} Header;

/* llm.c's files for GPT-2 and for Llama 3. */
static const struct {
    int32_t magic, version;
    int width;
} variants[] = {{20240520, 1, 2}, {20240801, 7, 4}};

/* How much of a file without a header is looked at, to tell that it is something else. */
enum { GLANCE_BYTES = 4096, FEWEST_TEXT_BYTES = 16 };

/* Common tokens have small ids, whose high bytes are control characters. */
static bool looks_like_text(const MappedFile *file)
{
    Bytes start = {file->bytes, smaller((int64_t)file->size, GLANCE_BYTES)};
    for (size_t i = 0; i < start.size; i++)
        if (file->bytes[i] < ' ' && (file->bytes[i] < '\t' || file->bytes[i] > '\r'))
            return false;
    /* The glance may end within a character. */
    return start.size >= FEWEST_TEXT_BYTES && utf8_valid_bytes(start) + 3 >= start.size;
}

/* Wider ids would read as tokens with an id below 4 after each. In a tiny vocabulary, all are. */
static bool looks_wider(const MappedFile *file)
{
    enum { MOST_IDS = 1 << 18, TINY_IDS = 32 };
    const uint32_t *words = (const uint32_t *)file->bytes;
    uint32_t bits = 0;
    for (size_t i = 0; file->size >= GLANCE_BYTES && i < GLANCE_BYTES / sizeof *words; i++)
        bits |= words[i];
    return bits < MOST_IDS && (uint16_t)bits >= TINY_IDS;
}

static bool read_bare(Segment *segment, Error *err)
{
    const MappedFile *file = &segment->file;
    Bytes contents = {file->bytes, file->size};
    if (bytes_start_with(contents, "\x93NUMPY"))
        return refuse(err, "it is a .npy file; write the ids bare, with "
                           "array.astype('uint16').tofile(path)");
    if (bytes_start_with(contents, "\x1F\x8B\x08"))
        return refuse(err, "it is gzipped; unpack it, or for text set data.format: text");
    if (looks_like_text(file))
        return refuse(err, "it holds text, not token ids; set data.format: text, or name only "
                           "the token files");
    if (file->size % 2)
        return refuse(err,
                      "its %zu bytes are no whole number of 16-bit ids, so it is cut off or "
                      "is no token file",
                      file->size);
    if (looks_wider(file))
        return refuse(err, "its ids seem to have 32 or 64 bits; write them as uint16, or with "
                           "the header of llm.c's 32-bit files");
    segment->width = 2;
    segment->tokens.count = (int64_t)file->size / 2;
    return true;
}

static bool read_header(Segment *segment, int32_t version, int width, Error *err)
{
    const Header *header = (const Header *)segment->file.bytes;
    size_t size = segment->file.size;
    if (size < sizeof *header)
        return refuse(err, "it is cut off within llm.c's header; make or fetch it again");
    if (header->version != version)
        return refuse(err, "it has version %d of llm.c's header, and only %d is known",
                      header->version, version);
    size_t expected = sizeof *header + (size_t)header->tokens * width;
    if (size != expected)
        return refuse(err,
                      "its header counts %u tokens, which make %zu bytes, but it has %zu; "
                      "make or fetch it again",
                      header->tokens, expected, size);
    segment->offset = sizeof *header;
    segment->width = width;
    segment->tokens.count = header->tokens;
    return true;
}

static bool read_layout(Segment *segment, Error *err)
{
    const int32_t *magic = (const int32_t *)segment->file.bytes;
    for (int i = 0; segment->file.size >= sizeof *magic && i < COUNT_OF(variants); i++)
        if (*magic == variants[i].magic)
            return read_header(segment, variants[i].version, variants[i].width, err);
    return read_bare(segment, err);
}

bool token_files_open(Corpus *corpus, const TextFiles *files, Arena *arena, Error *err)
{
    corpus->segments = ARENA_NEW(arena, Segment, files->count);
    corpus->segment_count = files->count;
    for (int i = 0; i < files->count; i++) {
        Segment *segment = &corpus->segments[i];
        *segment = (Segment){.path = files->paths[i], .tokens.first = corpus->tokens};
        if (!file_map(&segment->file, segment->path, err))
            return false;
        if (!read_layout(segment, err))
            return fail_within(err, "%s", segment->path);
        mapping_forget(&segment->file, (Range){0, (int64_t)segment->file.size});
        corpus->tokens += segment->tokens.count;
    }
    return true;
}
