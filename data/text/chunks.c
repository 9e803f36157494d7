#include "data/text/chunks.h"

#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 17 };

void *pile_extend(Pile *pile, size_t size, Error *err)
{
    if (!pile->bytes || pile->size + size > pile->capacity) {
        size_t capacity = pile->size * 2 + size + CHUNK_BYTES;
        uint8_t *grown = realloc(pile->bytes, capacity);
        if (!grown) {
            error_set(err, ERROR_MEMORY, "no memory to tokenize; break long lines into shorter");
            return NULL;
        }
        pile->bytes = grown;
        pile->capacity = capacity;
    }
    pile->size += size;
    return pile->bytes + pile->size - size;
}

static bool pile_append(Pile *pile, Bytes bytes, Error *err)
{
    void *room = pile_extend(pile, bytes.size, err);
    if (room && bytes.size)
        memcpy(room, bytes.data, bytes.size);
    return room;
}

static bool add_passage(Chunk *chunk, Bytes text, TextPart part, bool is_last, Error *err)
{
    Passage passage = {text.size, part, .is_first = true, .is_last = is_last};
    return pile_append(&chunk->passages, (Bytes){&passage, sizeof passage}, err) &&
           pile_append(&chunk->text, text, err);
}

static Passage *last_passage(const Chunk *chunk)
{
    return (Passage *)(chunk->passages.bytes + chunk->passages.size) - 1;
}

static void end_document(Chunk *chunk, Chunker *chunker)
{
    if (chunker->is_open)
        last_passage(chunk)->is_last = true;
    chunker->is_open = false;
}

/* Lines are encoded together, since a token may span several, as "\n\n" does in GPT-2. */
static bool join_line(Chunk *chunk, Chunker *chunker, Bytes text, int file, TextPart part,
                      Error *err)
{
    if (file != chunker->file || part != chunker->part)
        end_document(chunk, chunker);
    if (!chunker->is_open && !add_passage(chunk, (Bytes){0}, part, false, err))
        return false;
    chunker->is_open = true;
    chunker->file = file;
    chunker->part = part;
    last_passage(chunk)->size += text.size + 1;
    return pile_append(&chunk->text, text, err) && pile_append(&chunk->text, (Bytes){"\n", 1}, err);
}

static bool add_line(Chunk *chunk, Chunker *chunker, const Line *line, Error *err)
{
    Bytes parts[PART_COUNT];
    held_text_divide(parts, chunker->files->held, line);
    for (TextPart part = 0; part < PART_COUNT; part++) {
        if (!parts[part].data || (line->is_blank && !chunker->joins_lines))
            continue;
        chunker->line_counts[part] += !line->is_blank;
        bool added = chunker->joins_lines
                         ? join_line(chunk, chunker, parts[part], line->file, part, err)
                         : add_passage(chunk, parts[part], part, true, err);
        if (!added)
            return false;
    }
    return true;
}

static bool read_lines(Chunk *chunk, Chunker *chunker, size_t size, Error *err)
{
    while (chunk->passages.size + chunk->text.size < size) {
        Line line;
        if (!lines_next(&line, chunker->lines, err))
            return false;
        if (!line.text.data) {
            end_document(chunk, chunker);
            break;
        }
        if (!add_line(chunk, chunker, &line, err))
            return false;
    }
    return true;
}

/* Leaves the end of the open document to the next chunk, if there is a cut that changes no id. */
static bool carry_end(bool *is_cut, Chunk *chunk, Chunker *chunker, Encoder *encoder, Error *err)
{
    Passage *passage = last_passage(chunk);
    const uint8_t *start = chunk->text.bytes + chunk->text.size - passage->size;
    size_t cut, size = passage->size;
    if (!encoder_find_cut(&cut, encoder, (Bytes){start, size}, err))
        return false;
    *is_cut = cut > 0;
    if (!*is_cut)
        return size <= (size_t)TEXT_MAX_MIB << 20 ||
               refuse(err,
                      "a file has more than the limit of %d MiB of text that this tokenizer must "
                      "take in one piece; divide it into smaller files",
                      TEXT_MAX_MIB);
    passage->size = cut;
    chunker->carried.size = 0;
    return pile_append(&chunker->carried, (Bytes){start + cut, size - cut}, err);
}

bool chunker_read(Chunk *chunk, Chunker *chunker, Encoder *encoder, Error *err)
{
    chunk->passages.size = chunk->text.size = 0;
    Bytes carried = {chunker->carried.bytes, chunker->carried.size};
    if (chunker->is_open) {
        if (!add_passage(chunk, carried, chunker->part, false, err))
            return false;
        last_passage(chunk)->is_first = false;
    }
    /* A chunk with no cut grows by half, so that the searches take linear time together. */
    for (bool is_cut = false; !is_cut;) {
        size_t size = chunk->passages.size + chunk->text.size;
        if (!read_lines(chunk, chunker, size + size / 2 + CHUNK_BYTES, err))
            return false;
        if (!chunker->is_open)
            return true;
        if (!carry_end(&is_cut, chunk, chunker, encoder, err))
            return false;
    }
    return true;
}
