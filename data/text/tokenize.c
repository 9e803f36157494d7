/* Threads take turns to read a chunk of text, encode their chunks side by side, and write them in
 * the order in which they were read. All but the kept ids wait in spare files until those end. */
#include "data/text/tokenize.h"

#include "base/os/parallel_for.h"
#include "data/text/chunks.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { MOST_THREADS = 64 };

/* What one part has of a chunk. */
typedef struct Encoded {
    Pile ids, pieces;
    int64_t bytes;
} Encoded;

typedef struct Pipeline {
    const Tokenizing *job;
    FILE *id_files[PART_COUNT], *piece_files[PART_COUNT];
    atomic_bool failed;
    Error *err; /* these two belong to the thread that fails first */
    int cause;

    pthread_mutex_t reading;
    Chunker chunker;
    int64_t chunks_read;

    pthread_mutex_t writing;
    pthread_cond_t turn_passed;
    int64_t chunks_written;
    Trailer written;
} Pipeline;

static bool add_ids(Encoded *encoded, Tokens tokens, int64_t width, Error *err)
{
    void *room = pile_extend(&encoded->ids, tokens.count * width, err);
    for (int64_t i = 0; room && i < tokens.count; i++) {
        if (width == sizeof(uint16_t))
            ((uint16_t *)room)[i] = tokens.ids[i];
        else
            ((int32_t *)room)[i] = tokens.ids[i];
    }
    return room;
}

static bool add_pieces(Encoded *encoded, Range line, int64_t longest, Error *err)
{
    for (int64_t done = 0; longest && done < line.count; done += longest) {
        Range *piece = pile_extend(&encoded->pieces, sizeof *piece, err);
        if (!piece)
            return false;
        *piece = (Range){line.first + done, smaller(longest, line.count - done)};
    }
    return true;
}

static bool encode_chunk(Encoded parts[PART_COUNT], const Chunk *chunk, const Pipeline *pipeline,
                         Encoder *encoder, Error *err)
{
    const Tokenizing *job = pipeline->job;
    int64_t width = pipeline->written.width;
    int32_t end = tokenizer_specials(job->tokenizer).end;
    bool ends_documents = !job->piece || job->ends_lines;
    const Passage *passages = (const Passage *)chunk->passages.bytes;
    const uint8_t *text = chunk->text.bytes;
    for (size_t i = 0; i < chunk->passages.size / sizeof *passages; i++) {
        Passage passage = passages[i];
        Encoded *encoded = &parts[passage.part];
        int64_t first = (int64_t)encoded->ids.size / width;
        Tokens tokens;
        Tokens prefix = {&job->prefix, passage.is_first && job->prefix != NO_TOKEN};
        if (!encoder_run_part(&tokens, encoder, (Bytes){text, passage.size}, passage.is_first, err))
            return false;
        Tokens pieces[] = {prefix, tokens, {&end, ends_documents && passage.is_last}};
        for (int j = 0; j < COUNT_OF(pieces); j++)
            if (!add_ids(encoded, pieces[j], width, err))
                return false;
        if (!add_pieces(encoded, (Range){first, prefix.count + tokens.count}, job->piece, err))
            return false;
        encoded->bytes += (int64_t)passage.size + !job->files->is_plain_stream;
        text += passage.size;
    }
    return true;
}

/* Leaves the pile empty. */
static bool write_pile(FILE *file, Pile *pile)
{
    size_t size = pile->size;
    pile->size = 0;
    return size == 0 || fwrite(pile->bytes, size, 1, file) == 1;
}

static bool write_part(Encoded *encoded, TextPart part, Pipeline *pipeline, Error *err)
{
    PartSize *written = &pipeline->written.parts[part];
    Range *pieces = (Range *)encoded->pieces.bytes;
    size_t count = encoded->pieces.size / sizeof *pieces;
    for (size_t i = 0; i < count; i++)
        pieces[i].first += written->tokens;
    written->tokens += (int64_t)encoded->ids.size / pipeline->written.width;
    written->pieces += (int64_t)count;
    written->bytes += encoded->bytes;
    encoded->bytes = 0;
    if (!write_pile(pipeline->id_files[part], &encoded->ids) ||
        !write_pile(pipeline->piece_files[part], &encoded->pieces))
        return fail(err, "cannot write the tokens");
    return true;
}

static void give_up(Pipeline *pipeline, const Error *err)
{
    if (!atomic_exchange(&pipeline->failed, true)) {
        pipeline->cause = errno;
        *pipeline->err = *err;
    }
}

/* Returns whether there may be more to do. */
static bool process_chunk(Chunk *chunk, Encoded parts[PART_COUNT], Pipeline *pipeline,
                          Encoder *encoder)
{
    Error error;
    pthread_mutex_lock(&pipeline->reading);
    bool has_read = !atomic_load(&pipeline->failed);
    if (has_read && !chunker_read(chunk, &pipeline->chunker, encoder, &error)) {
        give_up(pipeline, &error);
        has_read = false;
    }
    int64_t number = pipeline->chunks_read;
    pipeline->chunks_read += has_read;
    pthread_mutex_unlock(&pipeline->reading);
    if (!has_read)
        return false;
    if (!encode_chunk(parts, chunk, pipeline, encoder, &error))
        give_up(pipeline, &error);

    /* A chunk that failed takes its turn too, so that none waits for ever. */
    pthread_mutex_lock(&pipeline->writing);
    while (pipeline->chunks_written != number)
        pthread_cond_wait(&pipeline->turn_passed, &pipeline->writing);
    for (TextPart part = 0; part < PART_COUNT; part++)
        if (!write_part(&parts[part], part, pipeline, &error))
            give_up(pipeline, &error);
    pipeline->chunks_written++;
    pthread_cond_broadcast(&pipeline->turn_passed);
    pthread_mutex_unlock(&pipeline->writing);
    return chunk->passages.size > 0;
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
    Encoded parts[PART_COUNT] = {0};
    while (process_chunk(&chunk, parts, pipeline, encoder))
        continue;
    free(chunk.passages.bytes);
    free(chunk.text.bytes);
    for (TextPart part = 0; part < PART_COUNT; part++) {
        free(parts[part].ids.bytes);
        free(parts[part].pieces.bytes);
    }
    encoder_free(encoder);
    return NULL;
}

static bool append_file(FILE *file, FILE *spare)
{
    if (fseek(spare, 0, SEEK_SET) != 0)
        return false;
    do {
        char block[BUFSIZ];
        size_t size = fread(block, 1, sizeof block, spare);
        if (ferror(spare) || fwrite(block, 1, size, file) != size)
            return false;
    } while (!feof(spare));
    return true;
}

static bool finish_file(const Pipeline *pipeline)
{
    FILE *file = pipeline->id_files[PART_KEPT];
    const Trailer *trailer = &pipeline->written;
    int64_t tokens = trailer->parts[PART_KEPT].tokens + trailer->parts[PART_HELD].tokens;
    size_t padding = round_up(tokens * trailer->width, _Alignof(Range)) - tokens * trailer->width;
    if (!append_file(file, pipeline->id_files[PART_HELD]) ||
        fwrite(&(Range){0}, 1, padding, file) != padding)
        return false;
    for (TextPart part = 0; part < PART_COUNT; part++)
        if (!append_file(file, pipeline->piece_files[part]))
            return false;
    return fwrite(trailer, sizeof *trailer, 1, file) == 1;
}

static Pipeline pipeline_to(FILE *file, FILE *const spares[SPARE_FILES], int32_t vocabulary)
{
    return (Pipeline){
        .id_files = {file, spares[0]},
        .piece_files = {spares[1], spares[2]},
        .reading = PTHREAD_MUTEX_INITIALIZER,
        .writing = PTHREAD_MUTEX_INITIALIZER,
        .turn_passed = PTHREAD_COND_INITIALIZER,
        .written.width = vocabulary <= UINT16_MAX + 1 ? 2 : 4,
    };
}

bool tokenize_write(FILE *file, FILE *const spares[SPARE_FILES], const Tokenizing *tokenizing,
                    Error *err)
{
    Pipeline pipeline = pipeline_to(file, spares, tokenizer_size(tokenizing->tokenizer));
    pipeline.job = tokenizing;
    pipeline.err = err;
    pipeline.chunker =
        (Chunker){tokenizing->files, .joins_lines = tokenizing->files->is_plain_stream};
    Chunker *chunker = &pipeline.chunker;
    if (!lines_open(&chunker->lines, tokenizing->files, err))
        return false;
    parallel_for((int)smaller(tokenizing->threads, MOST_THREADS), work, &pipeline);
    for (TextPart part = 0; part < PART_COUNT; part++)
        pipeline.written.parts[part].lines = chunker->line_counts[part];
    pipeline.written.skipped_records = lines_skipped_records(chunker->lines);
    lines_close(chunker->lines);
    free(chunker->carried.bytes);
    errno = pipeline.cause;
    if (atomic_load(&pipeline.failed))
        return false;
    return finish_file(&pipeline) || fail(err, "cannot write the tokens");
}

struct PieceWriter {
    Pipeline pipeline;
    Encoded encoded;
};

bool tokenize_add_piece(PieceWriter *writer, Tokens tokens, Error *err)
{
    Encoded *encoded = &writer->encoded;
    Range *piece = pile_extend(&encoded->pieces, sizeof *piece, err);
    if (!piece)
        return false;
    *piece = (Range){0, tokens.count};
    return add_ids(encoded, tokens, writer->pipeline.written.width, err) &&
           write_part(encoded, PART_KEPT, &writer->pipeline, err);
}

static bool write_pieces(Pipeline pipeline, PieceSource *source, void *subject, Error *err)
{
    PieceWriter writer = {.pipeline = pipeline};
    bool written = source(subject, &writer, err);
    free(writer.encoded.ids.bytes);
    free(writer.encoded.pieces.bytes);
    return written && (finish_file(&writer.pipeline) || fail(err, "cannot write the tokens"));
}

bool tokenize_write_pieces(FILE *file, FILE *const spares[SPARE_FILES], PieceSource *source,
                           void *subject, Error *err)
{
    return write_pieces(pipeline_to(file, spares, INT32_MAX), source, subject, err);
}

typedef struct FeedWriter {
    TextFeed feed;
    Encoder *encoder;
    PieceWriter *writer;
} FeedWriter;

static bool write_text(void *context, Bytes text, Error *err)
{
    const FeedWriter *feeding = context;
    Tokens tokens;
    return encoder_run(&tokens, feeding->encoder, text, err) &&
           tokenize_add_piece(feeding->writer, tokens, err);
}

static bool write_texts(void *subject, PieceWriter *writer, Error *err)
{
    FeedWriter *feeding = subject;
    feeding->writer = writer;
    return feeding->feed.run(feeding->feed.subject, (TextSink){write_text, feeding}, err);
}

bool tokenize_write_feed(FILE *file, FILE *const spares[SPARE_FILES], const Tokenizer *tokenizer,
                         TextFeed feed, Error *err)
{
    FeedWriter feeding = {.feed = feed};
    bool written = encoder_new(&feeding.encoder, tokenizer, err) &&
                   write_pieces(pipeline_to(file, spares, tokenizer_size(tokenizer)), write_texts,
                                &feeding, err);
    encoder_free(feeding.encoder);
    return written;
}

bool tokenize_map(Corpus *corpus, Trailer *trailer, const char *path, DataFiles *files, Error *err)
{
    Segment *segment = corpus->segments = ARENA_NEW(files->arena, Segment, 1);
    corpus->segment_count = 1;
    segment->source = data_files_add_cache(files, path);
    if (!file_map(&segment->file, path, err))
        return false;
    const Trailer *stored = (const Trailer *)(segment->file.bytes + segment->file.size) - 1;
    *trailer = *stored;
    PartSize kept = trailer->parts[PART_KEPT], held = trailer->parts[PART_HELD];
    segment->path = path;
    segment->width = (int)trailer->width;
    corpus->tokens = segment->tokens.count = kept.tokens + held.tokens;
    corpus->samples = kept.pieces + held.pieces;
    corpus->pieces = corpus->samples ? (const Range *)stored - corpus->samples : NULL;
    return true;
}
