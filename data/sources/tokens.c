/* The token files of nanoGPT, which are bare ids, and of llm.c, which have a header. */
#include "base/magic.h"
#include "data/dataset_private.h"
#include "data/mapping.h"
#include "data/text/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct TokenFileHeader {
    int32_t magic, version;
    uint32_t tokens;
    int32_t unused[253];
} TokenFileHeader;

/* llm.c's files for GPT-2 and for Llama 3. */
static const struct {
    int32_t magic, version;
    int width;
} variants[] = {{20240520, 1, 2}, {20240801, 7, 4}};

/* How much of a file without a header is looked at, to tell that it is something else. */
enum { HEAD_BYTES = 4096, FEWEST_TEXT_BYTES = 16 };

/* Common tokens have small ids, whose high bytes are control characters. */
static bool looks_like_text(const MappedFile *file)
{
    Bytes start = {file->bytes, smaller((int64_t)file->size, HEAD_BYTES)};
    for (size_t i = 0; i < start.size; i++)
        if (file->bytes[i] < ' ' && (file->bytes[i] < '\t' || file->bytes[i] > '\r'))
            return false;
    /* That start may end within a character. */
    return start.size >= FEWEST_TEXT_BYTES && utf8_valid_bytes(start) + 3 >= start.size;
}

/* Containers whose bytes would pass for ids. */
static bool check_bare(const MappedFile *file, Error *err)
{
    const struct {
        Bytes magic;
        const char *fault;
    } containers[] = {
        {MAGIC("\x93NUMPY"), "it is a .npy file; write the ids bare, with array.tofile(path)"},
        {MAGIC("\x1F\x8B\x08"), "it is gzipped; unpack it, or for text set data.format: text"},
        {MAGIC("\x28\xB5\x2F\xFD"), "it is compressed with zstd; unpack it"},
        {MAGIC("PK\3\4"), "it is a zip archive, as torch.save and numpy.savez write; write the "
                          "ids bare, with array.tofile(path)"},
        {MAGIC("MMIDIDX"), "it is Megatron's index, which has no tokens; name only the .bin file"},
    };
    for (int i = 0; i < COUNT_OF(containers); i++)
        if (bytes_hold_at((Bytes){file->bytes, file->size}, 0, containers[i].magic))
            return refuse(err, "%s", containers[i].fault);
    return true;
}

/* Real 16-bit ids look alike at every position. Ids of another type repeat a pattern every 4 or 8
 * bytes, such as high halves that are all zero. */
/* A few windows over the whole file, since its start may be padding. */
enum { WINDOWS = 8, WINDOW_WORDS = 512 };
/* With fewer 64-bit words than these, the pattern may be chance. */
enum { FEWEST_FOR_ZEROS = 2, FEWEST_FOR_SMALL = 16, FEWEST_FOR_BYTES = 64 };
enum { MOST_IDS = 1 << 22 };

typedef struct WordSample {
    int64_t words;
    uint64_t bits;    /* set in any 64-bit word */
    bool are_floats;  /* every word is two ids as float32 */
    bool are_doubles; /* every word is an id as float64 */
} WordSample;

static bool is_id(double value)
{
    return value >= 0 && value < MOST_IDS && value == floor(value);
}

static void add_word(WordSample *seen, const uint8_t *bytes)
{
    union {
        uint64_t bits;
        float floats[2];
        double value;
    } word;
    memcpy(&word, bytes, sizeof word);
    seen->words++;
    seen->bits |= word.bits;
    seen->are_floats &= is_id(word.floats[0]) && is_id(word.floats[1]);
    seen->are_doubles &= is_id(word.value);
}

static WordSample sample_words(Bytes file)
{
    WordSample seen = {.are_floats = true, .are_doubles = true};
    int64_t words = (int64_t)(file.size / sizeof(uint64_t));
    for (int i = 0; i < WINDOWS; i++) {
        Range part = range_part(words, WINDOWS, i);
        for (int64_t j = 0; j < smaller(part.count, WINDOW_WORDS); j++)
            add_word(&seen, (const uint8_t *)file.data + (part.first + j) * sizeof(uint64_t));
    }
    return seen;
}

static bool shows_64_bits(WordSample seen)
{
    return seen.words >= FEWEST_FOR_ZEROS && seen.bits && seen.bits < MOST_IDS;
}

/* In a vocabulary past 65,536 the high halves are not zero, but far smaller than the low ones. */
static bool shows_32_bits(WordSample seen, uint16_t low, uint16_t high)
{
    if (high == 0)
        return low != 0;
    return seen.words >= FEWEST_FOR_SMALL && high < MOST_IDS >> 16 && low >= 8 * (high + 1);
}

/* Ids past 255 would use the top bit of their low bytes. */
static bool shows_8_bits(WordSample seen, uint16_t bits)
{
    uint8_t low = bits & UINT8_MAX;
    return seen.words >= FEWEST_FOR_BYTES && low == bits >> 8 && low > 1 && low <= INT8_MAX;
}

/* Why the file is evidently not uint16, and the remedy; NULL if it may be. */
static const char *token_type_objection(Bytes file)
{
    WordSample seen = sample_words(file);
    if (seen.words < FEWEST_FOR_ZEROS || !seen.bits)
        return NULL;
    uint32_t halves = (uint32_t)(seen.bits | seen.bits >> 32);
    uint16_t even = halves & UINT16_MAX;
    uint16_t odd = halves >> 16;
    if (shows_64_bits(seen))
        return "its ids seem to have 64 bits; set data.token_type: int64";
    if (shows_32_bits(seen, even, odd))
        return "its ids seem to have 32 bits; set data.token_type: uint32";
    if (seen.are_floats || seen.are_doubles || even == 0)
        return "its ids seem to be floating-point or big-endian; write array.astype('<u4') and "
               "set data.token_type: uint32";
    if (shows_8_bits(seen, even | odd))
        return "its ids seem to have 8 bits; set data.token_type: uint8";
    return NULL;
}

static bool token_type_is_evidently_64_bits(Bytes file)
{
    WordSample seen = sample_words(file);
    return seen.words >= FEWEST_FOR_SMALL && shows_64_bits(seen);
}

static bool check_uint16(const MappedFile *file, Error *err)
{
    if (looks_like_text(file))
        return refuse(err, "it holds text, not token ids; set data.format: text, or name only "
                           "the token files");
    const char *evident = token_type_objection((Bytes){file->bytes, file->size});
    return !evident || refuse(err, "%s (or uint16, if that is what they are)", evident);
}

static bool read_bare(Segment *segment, TokenType type, Error *err)
{
    static const int widths[] = {
        [TOKENS_AUTO] = 2,   [TOKENS_UINT8] = 1, [TOKENS_UINT16] = 2, [TOKENS_INT32] = 4,
        [TOKENS_UINT32] = 4, [TOKENS_INT64] = 8, [TOKENS_UINT64] = 8};
    const MappedFile *file = &segment->file;
    if (!check_bare(file, err) || (type == TOKENS_AUTO && !check_uint16(file, err)))
        return false;
    segment->width = widths[type];
    segment->tokens.count = (int64_t)file->size / segment->width;
    if (file->size % segment->width)
        return refuse(err,
                      "its %zu bytes are no whole number of %d-bit ids, so it is cut off, is no "
                      "token file, or needs another data.token_type",
                      file->size, 8 * segment->width);
    if (segment->width == 4 && token_type_is_evidently_64_bits((Bytes){file->bytes, file->size}))
        return refuse(err, "every second 32-bit id is 0, so they seem to have 64 bits; set "
                           "data.token_type: int64");
    return true;
}

static bool read_header(Segment *segment, int32_t version, int width, Error *err)
{
    const TokenFileHeader *header = (const TokenFileHeader *)segment->file.bytes;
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

/* llm.c's magic numbers are dates, and most of its header is zeros. */
static bool has_other_header(const MappedFile *file)
{
    enum { EARLIEST = 20200101, LATEST = 20991231, FIELDS_IN_USE = 16 };
    const TokenFileHeader *header = (const TokenFileHeader *)file->bytes;
    if (file->size < sizeof *header || header->magic < EARLIEST || header->magic > LATEST)
        return false;
    for (int i = FIELDS_IN_USE; i < COUNT_OF(header->unused); i++)
        if (header->unused[i])
            return false;
    return true;
}

static bool read_layout(Segment *segment, TokenType type, Error *err)
{
    const int32_t *magic = (const int32_t *)segment->file.bytes;
    for (int i = 0; segment->file.size >= sizeof *magic && i < COUNT_OF(variants); i++)
        if (*magic == variants[i].magic)
            return read_header(segment, variants[i].version, variants[i].width, err);
    if (has_other_header(&segment->file))
        return refuse(err,
                      "it has a header like llm.c's, but with the magic number %d, which is not "
                      "that of a token file; name only token files, or write the ids bare",
                      *magic);
    return read_bare(segment, type, err);
}

/* Maps the files as one sequence. */
static bool map_files(Corpus *corpus, const CorpusFiles *source, Error *err)
{
    const TextFiles *files = &source->files;
    corpus->segments = ARENA_NEW(&source->dataset->arena, Segment, files->count);
    corpus->segment_count = files->count;
    for (int i = 0; i < files->count; i++) {
        Segment *segment = &corpus->segments[i];
        *segment = (Segment){.path = files->paths[i], .tokens.first = corpus->tokens};
        segment->source = data_files_add(source->request->files, segment->path);
        if (!file_map(&segment->file, segment->path, err))
            return false;
        if (!read_layout(segment, source->dataset->settings->token_type, err))
            return fail_within(err, "%s", segment->path);
        mapping_forget(&segment->file, (Range){0, (int64_t)segment->file.size});
        corpus->tokens += segment->tokens.count;
    }
    return true;
}

static bool open_split(CorpusFiles *source, Error *err)
{
    Dataset *dataset = source->dataset;
    Text *text = &dataset->text;
    Corpus *corpus = &text->stored[source->split], *valid = &text->stored[SPLIT_VALID];
    if (!map_files(corpus, source, err))
        return false;
    /* Token files tell only through their tokenizer how much text they hold. */
    const Tokenizer *counter = dataset->targets->counts_bytes ? text->vocabulary.tokenizer : NULL;
    if (source->holds_out) {
        int64_t held = llround((double)corpus->tokens * dataset->settings->valid.percent / 100);
        notes_add(&dataset->info.notes, "split",
                  "the last %" PRId64 " of %" PRId64 " tokens are held out", held, corpus->tokens);
        corpus_split_off(valid, corpus, held, 0);
        if (!text_scan(valid, source, counter, err))
            return false;
        dataset->info.holdout_fingerprint = valid->stats.fingerprint;
    }
    return text_scan(corpus, source, counter, err);
}

static bool open_tokens(Dataset *dataset, const DataRequest *request, Error *err)
{
    const DataSettings *settings = dataset->settings;
    const char *path = request->text.tokenizer;
    if (!path && settings->tokenizer.train)
        return settings_refuse(err, &settings->origin, "tokenizer",
                               "a tokenizer is trained on text, and these files hold tokens; name "
                               "the tokenizer that made them");
    if (!text_open_tokenizer(dataset, path, path, err))
        return data_fail_at(settings, "tokenizer", err);
    dataset->text.user_wrote_ids = true;
    return text_open_files(dataset, request, open_split, err);
}

const Source tokens_source = {"tokens", &token_modality, .open_tokens = open_tokens};
