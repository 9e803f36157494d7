/* The conversations of a table. A first pass checks and hashes them. Only if the cache lacks their
 * tokens, or a tokenizer to be trained, is there another. */
#include "data/dataset_private.h"
#include "data/sources/table_tokenizer.h"
#include "data/table/conversation.h"
#include "data/text/chat_template.h"
#include "data/text/tokenize.h"

#include <xxhash.h>

/* Rises whenever the same conversations and settings would give another file. */
enum { CACHE_VERSION = 1 };

typedef struct ChatPass {
    const Samples *samples; /* whose state is their ColumnSettings */
    /* Optional. Is given each sample's conversation. */
    bool (*take)(const struct ChatPass *pass, int64_t index, Error *err);
    void *context;

    Arena row_arena;
    Conversation conversation;
    uint64_t prompts_hash; /* of that one, so that answers to one prompt stay in one split */
    uint64_t hash;
    int64_t skipped;
} ChatPass;

static bool admit_row(Bytes *identity, const InputRow *row, void *context, Error *err)
{
    ChatPass *pass = context;
    arena_free(&pass->row_arena);
    if (!conversation_read(&pass->conversation, pass->samples->state, row, &pass->row_arena, err))
        return false;
    pass->prompts_hash = 0;
    for (int i = 0; i < pass->conversation.count; i++) {
        Message message = pass->conversation.messages[i];
        uint64_t facts[] = {i, message.role, message.is_target,
                            XXH3_64bits(message.content, strlen(message.content))};
        pass->hash = XXH3_64bits_withSeed(facts, sizeof facts, pass->hash);
        if (!message.is_target)
            pass->prompts_hash = XXH3_64bits_withSeed(facts, sizeof facts, pass->prompts_hash);
    }
    pass->skipped += !pass->conversation.count;
    *identity = (Bytes){&pass->prompts_hash, pass->conversation.count ? sizeof(uint64_t) : 0};
    return true;
}

static bool visit_row(const InputRow *row, void *context, Error *err)
{
    const ChatPass *pass = context;
    return !pass->take || row->index >= pass->samples->count || pass->take(pass, row->index, err);
}

static RowVisitor visitor_of(ChatPass *pass, Arena *arena)
{
    return (RowVisitor){conversation_columns(arena, pass->samples->state), visit_row, pass,
                        admit_row};
}

static void note_columns(const ColumnSettings *columns, Notes *notes)
{
    const char *prompt = "";
    for (int i = 0; i < columns->prompt.count; i++)
        prompt = arena_format(notes->arena, "%s%s%s", prompt, i ? " with " : "",
                              columns->prompt.values[i]);
    const char *system =
        columns->system ? arena_format(notes->arena, ", after %s", columns->system) : "";
    if (columns->messages)
        notes_add(notes, "columns", "the conversation is %s%s", columns->messages, system);
    else
        notes_add(notes, "columns", "the prompt is %s%s; the answer is %s", prompt, system,
                  columns->completion);
}

static bool open_rows(Samples *samples, const OpenArgs *args, Error *err)
{
    const ColumnSettings *named = &args->settings->columns;
    ColumnSettings *columns = samples->state = ARENA_NEW(&samples->arena, ColumnSettings, 1);
    const char *path = args->tables->paths[0];
    if (!conversation_find_columns(columns, args->settings, path, &samples->arena, err))
        return false;
    if (!named->messages && !named->completion && !(args->train && args->train->count))
        note_columns(columns, args->request.notes);
    ChatPass pass = {.samples = samples};
    bool is_read = rows_read(samples, args, visitor_of(&pass, &samples->arena), err);
    arena_free(&pass.row_arena);
    if (!is_read)
        return false;
    samples->shape = args->train ? args->train->shape : SHAPE(TYPE_I32, 1);
    samples->stats.fingerprint = pass.hash;
    if (pass.skipped)
        notes_add(args->request.notes, "ignored", "%s that lack%s a prompt or an answer in data.%s",
                  counted(pass.skipped, "row").text, pass.skipped == 1 ? "s" : "",
                  split_names[args->split]);
    return true;
}

static bool revisit(ChatPass pass, Error *err)
{
    ScratchArena arena = {0};
    bool is_read = rows_revisit(pass.samples, visitor_of(&pass, &arena), err);
    arena_free(&pass.row_arena);
    /* Otherwise the cache would keep the new text under the name of the old. */
    return is_read && (pass.hash == pass.samples->stats.fingerprint ||
                       refuse(err, "%s changed while it was read; start again once it is complete",
                              pass.samples->inputs_from.name));
}

typedef struct KeptSink {
    const bool *is_kept;
    TextSink sink;
} KeptSink;

static bool take_texts(const ChatPass *pass, int64_t index, Error *err)
{
    const KeptSink *kept = pass->context;
    for (int i = 0; kept->is_kept[index] && i < pass->conversation.count; i++) {
        const char *content = pass->conversation.messages[i].content;
        if (!kept->sink.take(kept->sink.context, (Bytes){content, strlen(content)}, err))
            return false;
    }
    return true;
}

static bool feed_kept(const Dataset *dataset, const bool *is_kept, TextSink sink, Error *err)
{
    return revisit((ChatPass){&dataset->stored[SPLIT_TRAIN], take_texts,
                              .context = &(KeptSink){is_kept, sink}},
                   err);
}

typedef struct ChatTokenizing {
    Dataset *dataset;
    const DataRequest *request;
    const Samples *samples;
    ChatEncoder *encoder;
    PieceWriter *writer;
} ChatTokenizing;

static bool take_tokens(const ChatPass *pass, int64_t index, Error *err)
{
    (void)index;
    const ChatTokenizing *work = pass->context;
    Tokens tokens;
    return chat_encode_record(&tokens, work->encoder, pass->conversation, err) &&
           tokenize_add_piece(work->writer, tokens, err);
}

static bool write_records(void *subject, PieceWriter *writer, Error *err)
{
    ChatTokenizing *work = subject;
    const Dataset *dataset = work->dataset;
    work->writer = writer;
    bool written = chat_encoder_new(&work->encoder, dataset->info.text.chat_format,
                                    dataset->text.vocabulary.tokenizer, err) &&
                   revisit((ChatPass){work->samples, take_tokens, .context = work}, err);
    chat_encoder_free(work->encoder);
    return written;
}

static bool make_tokens(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    const ChatTokenizing *work = subject;
    if (work->request->report_work)
        work->request->report_work(
            arena_format(&work->dataset->arena, "tokenizing %s", work->samples->inputs_from.name));
    return tokenize_write_pieces(file, spares, write_records, subject, err);
}

static bool tokenize(Dataset *dataset, const DataRequest *request, Split split, Error *err)
{
    const Samples *samples = &dataset->stored[split];
    const char *format = chat_template_write(&dataset->arena, dataset->info.text.chat_format);
    uint64_t facts[] = {CACHE_VERSION, samples->stats.fingerprint,
                        tokenizer_fingerprint(dataset->text.vocabulary.tokenizer),
                        XXH3_64bits(format, strlen(format))};
    CachedFile cached = {dataset->settings->cache.text, XXH3_64bits(facts, sizeof facts), "tokens",
                         make_tokens, &(ChatTokenizing){dataset, request, .samples = samples}};
    Corpus *corpus = &dataset->text.stored[split];
    const char *path;
    return cache_obtain(&path, &cached, request->host_shared, &dataset->arena, err) &&
           tokenize_map(corpus, &(Trailer){0}, path, request->files, err) &&
           corpus_scan(corpus, 0, 0, NULL, request->host_shared, err);
}

static bool resolve_format(Dataset *dataset, Error *err)
{
    const ChatFormat *stated = &dataset->settings->chat_format;
    ChatFormat *format = arena_copy(&dataset->arena, stated, sizeof *stated);
    dataset->info.text.chat_format = format;
    if (!chat_format_resolve(format, dataset->text.vocabulary.tokenizer, &dataset->arena, err))
        return false;
    for (Split split = 0; stated->type == CHAT_AUTO && split < SPLIT_COUNT; split++) {
        const ColumnSettings *columns = dataset->stored[split].state;
        if (columns && columns->messages && format->type == CHAT_NONE)
            return settings_refuse(err, &stated->origin, NULL,
                                   "messages need markers between their turns, and the tokenizer "
                                   "has no chat template to give them; " CHAT_FORMAT_REMEDY);
    }
    return true;
}

static bool open_conversations(Dataset *dataset, const DataRequest *request, Error *err)
{
    const char *path = request->text.tokenizer;
    if (path && !text_open_tokenizer(dataset, path, path, err))
        return data_fail_at(dataset->settings, "tokenizer", err);
    if (!splits_open(dataset, request, err))
        return false;
    if (!path && !(table_train_tokenizer(&path, dataset, request, feed_kept, err) &&
                   text_open_tokenizer(dataset, path, "the trained tokenizer", err)))
        return data_fail_at(dataset->settings, "tokenizer", err);
    if (!resolve_format(dataset, err))
        return false;
    for (Split split = 0; split < SPLIT_COUNT; split++)
        if (dataset->stored[split].count && !tokenize(dataset, request, split, err))
            return false;
    return true;
}

const Source table_chat_source = {"table",
                                  &chat_modality,
                                  .open_tokens = open_conversations,
                                  .can_train_tokenizer = true,
                                  .open = open_rows,
                                  .name_of = rows_name_of};
