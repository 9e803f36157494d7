#include "data/tokenizer/tokenizer.h"
#include "base/config/numeral.h"
#include "base/os/system.h"
#include "base/words.h"
#include "cli/commands/command.h"
#include "data/text/listing.h"
#include "model/families/family.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

/* Finds the family that --for names among those that take tokens. The first is the default. */
static bool find_family(ModelSettings *model, const Arguments *arguments, Error *err)
{
    const char *names[FAMILY_COUNT + 1] = {0};
    Choice types[FAMILY_COUNT];
    int count = 0, chosen;
    for (Choice type = 0; type < FAMILY_COUNT; type++) {
        types[count] = type;
        if (families[type]->input == INPUT_TOKENS)
            names[count++] = model_types[type];
    }
    if (!option_choice(&chosen, arguments, OPTION_FOR, names, 0, err))
        return false;
    model->type = types[chosen];
    return true;
}

/* The files and folders that the words name, from the `first` on. */
static bool list_files(TextFiles *files, Arena *arena, const Arguments *arguments, int first,
                       Error *err)
{
    SplitFiles source = {0};
    for (int i = first; i < arguments->override_count; i++)
        ARENA_APPEND(arena, source.paths, source.path_count, (Path){arguments->overrides[i]});
    Listing listing;
    if (!listing_make(&listing, &source, &(SplitFiles){0}, NULL, arena, err))
        return false;
    *files = listing_files(&listing, arena);
    files->field = arguments->option[OPTION_FIELD];
    return true;
}

static bool read_size(int64_t *size, const char *text, Error *err)
{
    Numeral numeral;
    if (!numeral_parse(&numeral, text) || !numeral.exact)
        return refuse(err, "--vocab-size: %s is not a whole number", word_quoted(text).text);
    *size = numeral.integer;
    return true;
}

static bool find_destination(const char **path, Arena *arena, const char *out, Error *err)
{
    if (!out)
        return refuse(err, "tokenizer train needs --out, a folder or a name that ends in .json");
    *path = strcmp(path_suffix(out), ".json") == 0 ? out
                                                   : arena_format(arena, "%s/" FILE_TOKENIZER, out);
    if (access(*path, F_OK) == 0)
        return refuse(err, "%s already exists; choose another --out", *path);
    return errno == ENOENT ||
           refuse(err, "cannot write %s: %s; choose another --out", *path, strerror(errno));
}

static bool train(Tokenizer **tokenizer, Arena *arena, const Arguments *arguments, Error *err)
{
    if (!arguments->override_count)
        return refuse(err, "tokenizer train needs files of text");
    ModelSettings model = {0};
    if (!find_family(&model, arguments, err))
        return false;
    const char *path, *size_text = arguments->option[OPTION_VOCAB_SIZE];
    int64_t size = model_family(&model)->transformers->default_vocab_size;
    TokenizerStyle style = model_family(&model)->transformers->tokenizer_style;
    TextFiles files;
    if ((size_text && !read_size(&size, size_text, err)) ||
        !find_destination(&path, arena, arguments->option[OPTION_OUT], err) ||
        !list_files(&files, arena, arguments, 0, err) ||
        !tokenizer_train(tokenizer, &files, size, style, system_cores(), err) ||
        !folder_make(dirname(arena_format(arena, "%s", path)), err) ||
        !file_replace(path, tokenizer_json(*tokenizer), err))
        return false;
    printf("wrote %s, with %d tokens", path, tokenizer_size(*tokenizer));
    if (tokenizer_size(*tokenizer) < size)
        printf(": fewer than %" PRId64 ", because the text has no more pairs to merge", size);
    putchar('\n');
    return true;
}

/* printf would take several times as long as the encoding. */
static void print_ids(Tokens tokens)
{
    for (int64_t i = 0; i < tokens.count; i++) {
        char text[16], *end = text + sizeof text, *start = end;
        int32_t rest = tokens.ids[i];
        do
            *--start = (char)('0' + rest % 10);
        while (rest /= 10);
        if (i)
            *--start = ' ';
        while (start < end)
            putchar_unlocked(*start++);
    }
    putchar_unlocked('\n');
}

static bool encode_lines(Lines *lines, Encoder *encoder, Error *err)
{
    for (Line line; lines_next(&line, lines, err);) {
        if (!line.text.data)
            return true;
        Tokens tokens;
        if (!encoder_run(&tokens, encoder, line.text, err))
            return false;
        print_ids(tokens);
        if (ferror(stdout))
            return fail(err, "cannot write the output: %s", strerror(errno));
    }
    return false;
}

static bool encode(Tokenizer **tokenizer, Arena *arena, const Arguments *arguments, Error *err)
{
    if (arguments->option[OPTION_OUT] || arguments->option[OPTION_VOCAB_SIZE] ||
        arguments->option[OPTION_FOR])
        return refuse(err, "--out, --vocab-size and --for are for tokenizer train");
    if (arguments->override_count < 2)
        return refuse(err, "tokenizer encode needs a tokenizer, and then files of text");
    TextFiles files;
    Encoder *encoder = NULL;
    Lines *lines = NULL;
    bool done = tokenizer_open(tokenizer, arguments->overrides[0], err) &&
                list_files(&files, arena, arguments, 1, err) &&
                encoder_new(&encoder, *tokenizer, err) && lines_open(&lines, &files, err) &&
                encode_lines(lines, encoder, err);
    lines_close(lines);
    encoder_free(encoder);
    return done;
}

static bool act(Arena *arena, const Arguments *arguments, Error *err)
{
    static const char *const actions[] = {"train", "encode", NULL};
    const char *word = arguments->subject;
    int action = words_find(actions, word);
    if (action < 0)
        return word_refuse(err, word, actions, "tokenizer cannot %s", word_quoted(word).text);
    Tokenizer *tokenizer = NULL;
    bool done = action == 0 ? train(&tokenizer, arena, arguments, err)
                            : encode(&tokenizer, arena, arguments, err);
    tokenizer_free(tokenizer);
    return done;
}

const Command tokenizer_command = {
    .name = "tokenizer",
    .usage = "train FILE... --out PATH [--vocab-size N] [--for MODEL] [--field NAME]\n"
             "       lockstep tokenizer encode TOKENIZER FILE... [--field NAME]",
    .summary = "Trains a byte-level BPE tokenizer, or prints the ids of text.",
    .details =
        "`encode` prints a line of ids for each line that is not blank. TOKENIZER is a\n"
        "tokenizer.json, a vocab.json with merges.txt beside it, BERT's vocab.txt, or a\n"
        "folder with one of them. "
        "A FILE is plain or gzipped text, or a folder of such files.\n\n"
        "  --out PATH       a folder, which gets tokenizer.json, or a name that ends in .json\n"
        "  --vocab-size N   with bytes and special tokens; by default, as many as the model has\n"
        "  --for MODEL      whose special tokens to use: roberta, by default; bert; or gpt2\n"
        "  --field NAME     the files are JSON Lines, with the text in this field\n",
    .subject = "train or encode",
    .takes_files = true,
    .options = {[OPTION_OUT] = true,
                [OPTION_VOCAB_SIZE] = true,
                [OPTION_FOR] = true,
                [OPTION_FIELD] = true},
    .act = act,
};
