/* Threads take turns to read a chunk of lines, encode their chunks side by side, and write them in
 * the order in which they were read. Pieces wait in the spare file until the ids are complete. */
#include "data/text/tokenize.h"

#include "base/crew.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 17, MOST_THREADS = 64 };

typedef struct Pile {
    uint8_t *bytes;
    size_t size, capacity;
} Pile;

/* Precedes its text in a chunk. */
typedef struct Record {
    uint32_t size;
    bool is_ended;
} Record;

typedef struct Chunk {
    int64_t number;
    Pile records, ids, pieces;
} Chunk;

typedef struct Pipeline {
    const Tokenizing *job;
    FILE *file, *spare;
    atomic_bool failed;
    Error *err; /* these two belong to the thread that fails first */
    int cause;

    pthread_mutex_t reading;
    Lines *lines;
    int open_file; /* whose `end` is still due in a stream; -1 for none */
    int64_t chunks_read;

    pthread_mutex_t writing;
    pthread_cond_t turn_passed;
    int64_t chunks_written;
    Trailer written;
} Pipeline;

/* Room for `size` more bytes, or NULL. */
static void *pile_extend(Pile *pile, size_t size, Error *err)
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

static bool add_record(Chunk *chunk, Bytes text, bool adds_feed, bool is_ended, Error *err)
{
    Record record = {text.size + adds_feed, is_ended};
    uint8_t *room = pile_extend(&chunk->records, sizeof record + record.size, err);
    if (!room)
        return false;
    memcpy(room, &record, sizeof record);
    memcpy(room + sizeof record, text.data, text.size);
    if (adds_feed)
        room[sizeof record + text.size] = '\n';
    return true;
}

/* Leaves the chunk empty after the last line. */
static bool read_chunk(Chunk *chunk, Pipeline *pipeline, Error *err)
{
    const Tokenizing *job = pipeline->job;
    bool joins = !job->piece && !job->files->field;
    bool is_ended = job->piece ? job->ends_lines : !joins;
    chunk->number = pipeline->chunks_read++;
    chunk->records.size = chunk->ids.size = chunk->pieces.size = 0;
    while (chunk->records.size < CHUNK_BYTES) {
        Line line;
        if (!lines_next(&line, pipeline->lines, err))
            return false;
        int file = joins && line.text.data ? line.file : -1;
        if (pipeline->open_file >= 0 && file != pipeline->open_file &&
            !add_record(chunk, (Bytes){"", 0}, false, true, err))
            return false;
        pipeline->open_file = file;
        if (!line.text.data)
            break;
        if (!add_record(chunk, line.text, joins, is_ended, err))
            return false;
    }
    return true;
}

static bool add_ids(Chunk *chunk, Tokens tokens, int64_t width, Error *err)
{
    void *room = pile_extend(&chunk->ids, tokens.count * width, err);
    for (int64_t i = 0; room && i < tokens.count; i++) {
        if (width == sizeof(uint16_t))
            ((uint16_t *)room)[i] = tokens.ids[i];
        else
            ((int32_t *)room)[i] = tokens.ids[i];
    }
    return room;
}

static bool add_pieces(Chunk *chunk, Range line, int64_t longest, Error *err)
{
    for (int64_t done = 0; longest && done < line.count; done += longest) {
        Range *piece = pile_extend(&chunk->pieces, sizeof *piece, err);
        if (!piece)
            return false;
        *piece = (Range){line.first + done, smaller(longest, line.count - done)};
    }
    return true;
}

static bool encode_chunk(Chunk *chunk, const Pipeline *pipeline, Encoder *encoder, Error *err)
{
    const Tokenizing *job = pipeline->job;
    int64_t width = pipeline->written.width;
    int32_t end = tokenizer_specials(job->tokenizer).end;
    for (size_t at = 0; at < chunk->records.size;) {
        Record record;
        memcpy(&record, chunk->records.bytes + at, sizeof record);
        Bytes text = {chunk->records.bytes + at + sizeof record, record.size};
        at += sizeof record + record.size;
        int64_t first = (int64_t)chunk->ids.size / width;
        Tokens tokens;
        if (!encoder_run(&tokens, encoder, text, err) || !add_ids(chunk, tokens, width, err) ||
            !add_ids(chunk, (Tokens){&end, record.is_ended}, width, err) ||
            !add_pieces(chunk, (Range){first, tokens.count}, job->piece, err))
            return false;
    }
    return true;
}

static bool write_chunk(Chunk *chunk, Pipeline *pipeline, Error *err)
{
    Trailer *written = &pipeline->written;
    Range *pieces = (Range *)chunk->pieces.bytes;
    size_t count = chunk->pieces.size / sizeof *pieces;
    for (size_t i = 0; i < count; i++)
        pieces[i].first += written->tokens;
    written->tokens += (int64_t)chunk->ids.size / written->width;
    written->pieces += (int64_t)count;
    return (fwrite(chunk->ids.bytes, 1, chunk->ids.size, pipeline->file) == chunk->ids.size &&
            (!count || fwrite(pieces, sizeof *pieces, count, pipeline->spare) == count)) ||
           fail(err, "cannot write the tokens");
}

static void give_up(Pipeline *pipeline, const Error *err)
{
    if (!atomic_exchange(&pipeline->failed, true)) {
        pipeline->cause = errno;
        *pipeline->err = *err;
    }
}

/* Returns whether there may be more to do. */
static bool process_chunk(Chunk *chunk, Pipeline *pipeline, Encoder *encoder)
{
    Error error;
    pthread_mutex_lock(&pipeline->reading);
    bool stopped = atomic_load(&pipeline->failed);
    if (!stopped && !read_chunk(chunk, pipeline, &error))
        give_up(pipeline, &error);
    pthread_mutex_unlock(&pipeline->reading);
    if (stopped)
        return false;
    if (!encode_chunk(chunk, pipeline, encoder, &error))
        give_up(pipeline, &error);

    /* A chunk that failed takes its turn too, so that none waits for ever. */
    pthread_mutex_lock(&pipeline->writing);
    while (pipeline->chunks_written != chunk->number)
        pthread_cond_wait(&pipeline->turn_passed, &pipeline->writing);
    if (chunk->ids.size && !write_chunk(chunk, pipeline, &error))
        give_up(pipeline, &error);
    pipeline->chunks_written++;
    pthread_cond_broadcast(&pipeline->turn_passed);
    pthread_mutex_unlock(&pipeline->writing);
    return chunk->records.size > 0;
}

static void *work(void *argument)
{
    Pipeline *pipeline = argument;
    Error error;
    Encoder *encoder;
    if (!encoder_new(&encoder, pipeline->job->tokenizer, &error)) {
        give_up(pipeline, &error);
        return NULL;
    }
    Chunk chunk = {0};
    while (process_chunk(&chunk, pipeline, encoder))
        continue;
    free(chunk.records.bytes);
    free(chunk.ids.bytes);
    free(chunk.pieces.bytes);
    encoder_free(encoder);
    return NULL;
}

static bool append_pieces(FILE *file, FILE *spare, Trailer trailer)
{
    char block[BUFSIZ] = {0};
    int64_t id_bytes = trailer.tokens * trailer.width;
    size_t size = round_up(id_bytes, _Alignof(Range)) - id_bytes;
    if (fwrite(block, 1, size, file) != size || fseek(spare, 0, SEEK_SET) != 0)
        return false;
    do {
        size = fread(block, 1, sizeof block, spare);
        if (ferror(spare) || fwrite(block, 1, size, file) != size)
            return false;
    } while (!feof(spare));
    return fwrite(&trailer, sizeof trailer, 1, file) == 1;
}

bool tokenize_write(FILE *file, FILE *spare, const Tokenizing *tokenizing, Error *err)
{
    Pipeline pipeline = {
        .job = tokenizing,
        .file = file,
        .spare = spare,
        .err = err,
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .open_file = -1,
        .writing = PTHREAD_MUTEX_INITIALIZER,
        .turn_passed = PTHREAD_COND_INITIALIZER,
        .written.width = tokenizer_size(tokenizing->tokenizer) <= UINT16_MAX + 1 ? 2 : 4,
    };
    if (!lines_open(&pipeline.lines, tokenizing->files, err))
        return false;
    crew_run((int)smaller(tokenizing->threads, MOST_THREADS), work, &pipeline);
    lines_close(pipeline.lines);
    errno = pipeline.cause;
    return !atomic_load(&pipeline.failed) &&
           (append_pieces(file, spare, pipeline.written) || fail(err, "cannot write the tokens"));
}
