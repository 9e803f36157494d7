#include "data/text/sources.h"

#include "data/sources/reader.h"
#include "data/text/split_files.h"
#include "data/text/text_files.h"
#include "data/text/token_files.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

/* A pass over more than this takes long enough to be announced. */
enum { MANY_TOKENS = 1 << 29 };

static bool adopt_tokenizer(Text *text, const char *name, Error *err)
{
    Vocabulary *vocabulary = &text->vocabulary;
    vocabulary->size = tokenizer_size(vocabulary->tokenizer);
    SpecialTokens has = vocabulary->specials = tokenizer_specials(vocabulary->tokenizer);
    if (text_is_masked(text) &&
        (has.mask == NO_TOKEN || has.begin == NO_TOKEN || has.end == NO_TOKEN))
        return refuse(err,
                      "%s has no %s token, which a masked language model needs; use a "
                      "tokenizer like RoBERTa's, or train one",
                      name,
                      has.mask == NO_TOKEN    ? "<mask>"
                      : has.begin == NO_TOKEN ? "<s>"
                                              : "</s>");
    if (text->settings->format == FORMAT_TEXT && has.end == NO_TOKEN)
        return refuse(err,
                      "%s has no token that ends a text, <|endoftext|> or </s>; use a "
                      "tokenizer like GPT-2's, or train one",
                      name);
    return true;
}

/* Leaves text without one if it is to be trained. */
static bool open_tokenizer(Text *text, const TextRequest *request, Error *err)
{
    const DataSettings *settings = text->settings;
    const char *path = request->tokenizer ? request->tokenizer : settings->tokenizer.path.text;
    if (path)
        return tokenizer_open(&text->vocabulary.tokenizer, path, err) &&
               adopt_tokenizer(text, path, err);
    if (settings->format == FORMAT_TEXT)
        return true;
    if (settings->tokenizer.train)
        return refuse(err, "a tokenizer is trained on text, and these files hold tokens; name the "
                           "tokenizer that made them");
    return !text_is_masked(text) ||
           refuse(err, "a masked language model must know the special tokens; "
                       "name the tokenizer that made these files");
}

static bool holds_out(const Text *text, Split split)
{
    return split == SPLIT_TRAIN && text->settings->valid.percent > 0;
}

static bool check_ids(Text *text, const Corpus *corpus, Error *err)
{
    Vocabulary *vocabulary = &text->vocabulary;
    if (!vocabulary->tokenizer) {
        vocabulary->size = larger(vocabulary->size, corpus->survey.largest_id + 1);
    } else if (!corpus_check_ids(corpus, vocabulary->size, err)) {
        error_append(err,
                     "the tokenizer's ids end at %" PRId64 ", so name the one that made this "
                     "file as data.tokenizer",
                     vocabulary->size - 1);
        return false;
    }
    return true;
}

static bool survey(Text *text, Corpus *corpus, const TextSource *source, Error *err)
{
    if (corpus->tokens > MANY_TOKENS)
        text_files_report(source, "checking the tokens of");
    /* Token files tell only through their tokenizer how much text they hold. */
    bool counts_bytes = text->settings->format == FORMAT_TOKENS && !text_is_masked(text);
    if (!corpus_survey(corpus, text_longest_piece(text), text_spare_tokens(text),
                       counts_bytes ? text->vocabulary.tokenizer : NULL,
                       source->request->host_shared, err))
        return false;
    if (corpus->samples > MAX_SAMPLES)
        return refuse(err,
                      "%" PRId64 " samples are past the limit of %d; use longer samples or "
                      "fewer files",
                      corpus->samples, MAX_SAMPLES);
    return check_ids(text, corpus, err);
}

static bool open_text_files(Text *text, Notes *notes, Split split, TextSource *source, Error *err)
{
    const DataSettings *settings = text->settings;
    source->files.field = settings->field;
    source->files.is_plain_stream = settings->split == TEXT_AS_STREAM && !settings->field;
    if (!text_files_hash(source, err))
        return false;
    if (holds_out(text, split) && !text_files_hold_out(source, err))
        return false;
    Tokenizer **tokenizer = &text->vocabulary.tokenizer;
    if (!*tokenizer && (!text_files_learn(tokenizer, source, err) ||
                        !adopt_tokenizer(text, "the trained tokenizer", err)))
        return false;

    Corpus *corpus = &text->stored[split], *valid = &text->stored[SPLIT_VALID];
    Trailer trailer;
    if (!text_files_tokenize(corpus, &trailer, source, *tokenizer, text_longest_piece(text), err))
        return false;
    PartSize kept = trailer.parts[PART_KEPT], held = trailer.parts[PART_HELD];
    if (kept.lines + held.lines == 0)
        return refuse(err, "%s%s has no text", source->files.paths[0],
                      source->files.count > 1 ? ", like the other files," : "");
    text_files_note(notes, source, &trailer, split);
    if (holds_out(text, split)) {
        uint64_t seed = source->files.is_plain_stream ? 0 : settings->split_seed;
        uint64_t facts[] = {source->content, seed, held.lines, held.bytes};
        text->holdout_fingerprint = XXH3_64bits(facts, sizeof facts);
        corpus_split_off(valid, corpus, held.tokens, held.pieces);
        if (!survey(text, valid, source, err))
            return false;
        valid->survey.text_bytes = held.bytes;
    }
    if (!survey(text, corpus, source, err))
        return false;
    corpus->survey.text_bytes = kept.bytes;
    return true;
}

static bool open_token_files(Text *text, Notes *notes, Split split, const TextSource *source,
                             Error *err)
{
    Corpus *corpus = &text->stored[split], *valid = &text->stored[SPLIT_VALID];
    if (!token_files_open(corpus, source, err))
        return false;
    if (holds_out(text, split)) {
        int64_t held = llround((double)corpus->tokens * text->settings->valid.percent / 100);
        notes_add(notes, "split", "the last %" PRId64 " of %" PRId64 " tokens are held out", held,
                  corpus->tokens);
        corpus_split_off(valid, corpus, held, 0);
        if (!survey(text, valid, source, err))
            return false;
        text->holdout_fingerprint = valid->survey.fingerprint;
    }
    return survey(text, corpus, source, err);
}

static bool check_samples(const Text *text, Split split, const TextFiles *files, Error *err)
{
    const DataSettings *settings = text->settings;
    if (text->stored[split].samples == 0)
        return settings_refuse(err, &settings->origin, split_names[split],
                               "%s has too few tokens for a sample%s", files->paths[0],
                               holds_out(text, split) ? " outside data.valid" : "");
    if (holds_out(text, split) && text->stored[SPLIT_VALID].samples == 0)
        return settings_refuse(err, &settings->origin, "valid",
                               "%g%% of so little text holds out none; raise the percentage or "
                               "add text",
                               settings->valid.percent);
    return true;
}

bool sources_open(Text *text, Notes *notes, const DataRequest *request, Error *err)
{
    const DataSettings *settings = text->settings;
    if (!open_tokenizer(text, &request->text, err))
        return text_locate(text, "tokenizer", err);
    TextFiles files[SPLIT_COUNT];
    if (!split_files_list(files, settings, request, notes, &text->arena, err))
        return false;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        if (files[split].count == 0)
            continue;
        TextSource source = {settings, request, &text->arena, .files = files[split]};
        bool opened = settings->format == FORMAT_TEXT
                          ? open_text_files(text, notes, split, &source, err)
                          : open_token_files(text, notes, split, &source, err);
        if (!opened)
            return text_locate(text, split_names[split], err);
        if (!check_samples(text, split, &files[split], err))
            return false;
    }
    return true;
}
