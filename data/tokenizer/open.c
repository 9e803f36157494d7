/* A tokenizer's files: a tokenizer.json, a vocab.json or a vocab.txt, and those beside it. */
#include "base/config/text_file.h"
#include "base/magic.h"
#include "data/tokenizer/compose.h"
#include "data/tokenizer/config.h"
#include "data/tokenizer/parts.h"

#include <libgen.h>
#include <string.h>

/* A line ends in LF, CRLF or CR. No token contains white space, so that at the end is dropped. */
static Bytes cut_line(const char **rest, const char *end)
{
    const char *start = *rest, *stop = start;
    while (stop < end && *stop != '\n' && *stop != '\r')
        stop++;
    *rest = stop + (stop < end) + bytes_start_with((Bytes){stop, end - stop}, "\r\n");
    while (stop > start && (stop[-1] == ' ' || stop[-1] == '\t'))
        stop--;
    return (Bytes){start, stop - start};
}

static bool read_merges(json_t *merges, Arena *arena, const char *path, Error *err)
{
    Bytes text;
    if (!text_file_read(&text, arena, path, err))
        return false;
    const char *start = text.data, *end = start + text.size;
    for (int number = 1; start < end; number++) {
        Bytes line = cut_line(&start, end);
        if (!line.size || bytes_start_with(line, "#version"))
            continue;
        if (memchr(line.data, '\0', line.size) ||
            json_array_append_new(merges, json_stringn(line.data, line.size)) != 0)
            return refuse(err, "%s:%d: it is not UTF-8 text", path, number);
    }
    return true;
}

static bool read_pair(json_t **document, Arena *arena, const char *path, Error *err)
{
    const char *folder = dirname(arena_format(arena, "%s", path));
    json_auto_t *vocab = NULL, *merges = json_array();
    if (!text_file_read_object(&vocab, NULL, arena, path, err) ||
        !read_merges(merges, arena, arena_format(arena, "%s/" FILE_MERGES, folder), err))
        return false;
    json_auto_t *added = compose_specials(vocab);
    *document = compose_document(vocab, merges, added, false);
    return true;
}

/* Each line is a token, whose id is the line's number from 0. */
static bool read_word_pieces(json_t **document, Arena *arena, const char *path, Error *err)
{
    Bytes text;
    if (!text_file_read(&text, arena, path, err))
        return false;
    json_auto_t *vocab = json_object();
    const char *start = text.data, *end = start + text.size;
    for (int id = 0; start < end; id++) {
        if (id == TOKENIZER_MAX_SIZE)
            return refuse(err, "%s has more lines than the limit of %d tokens", path, id);
        Bytes line = cut_line(&start, end);
        bool is_text = !memchr(line.data, '\0', line.size);
        if (line.size &&
            (!is_text || json_object_setn_new(vocab, line.data, line.size, json_integer(id)) != 0))
            return refuse(err, "%s:%d: it is not UTF-8 text", path, id + 1);
    }
    *document = compose_word_piece_document(vocab);
    return true;
}

/* The file by which a folder's tokenizer is opened, or NULL. */
static const char *main_file(const char *folder)
{
    if (folder_has(folder, FILE_TOKENIZER))
        return FILE_TOKENIZER;
    if (folder_has(folder, FILE_VOCAB) && folder_has(folder, FILE_MERGES))
        return FILE_VOCAB;
    return folder_has(folder, FILE_WORD_PIECES) ? FILE_WORD_PIECES : NULL;
}

static bool find_file(const char **path, Arena *arena, Error *err)
{
    if (!path_is_folder(*path))
        return true;
    const char *name = main_file(*path);
    if (!name)
        return refuse(err,
                      "%s has no " FILE_TOKENIZER ", nor a " FILE_VOCAB " with a " FILE_MERGES
                      ", nor a " FILE_WORD_PIECES,
                      *path);
    *path = folder_file(arena, *path, name);
    return true;
}

/* Leaves `text` empty for a document that is composed from other files. */
static bool read_document(json_t **document, Bytes *text, Arena *arena, const char *path,
                          Error *err)
{
    if (strcmp(path_name(path), FILE_VOCAB) == 0)
        return read_pair(document, arena, path, err);
    if (strcmp(path_name(path), FILE_WORD_PIECES) == 0)
        return read_word_pieces(document, arena, path, err);
    return text_file_read_object(document, text, arena, path, err);
}

/* Drops truncation and padding, which are left from the last call before the tokenizer was
 * saved. A recipe says how long samples are. */
static void drop_lengths(json_t *document)
{
    json_object_update_existing_new(document, json_pack("{s:n, s:n}", "truncation", "padding"));
}

/* `text` is the file that holds the document, and is kept unless the document must change. */
static bool build_amended(Tokenizer **tokenizer, json_t *document, Bytes text,
                          TokenizerConfig *config, Error *err)
{
    json_auto_t *amended = json_copy(document);
    drop_lengths(amended);
    bool built = !config->settings || tokenizer_config_apply(amended, config, !text.size, err);
    if (!json_equal(amended, document))
        text = (Bytes){0};
    built = built && tokenizer_build(tokenizer, amended, text, err);
    if (built && config->settings)
        specials_configure(*tokenizer, config->settings);
    return built;
}

bool tokenizer_open(Tokenizer **tokenizer, const char *path, Error *err)
{
    *tokenizer = NULL;
    ScratchArena arena = {0};
    json_auto_t *document = NULL;
    Bytes text = {0};
    TokenizerConfig config = {0};
    bool opened =
        find_file(&path, &arena, err) && read_document(&document, &text, &arena, path, err);
    bool is_composed = !text.size;
    /* A file of another name is not what the files beside it describe. */
    if (opened && (is_composed || strcmp(path_name(path), FILE_TOKENIZER) == 0))
        opened =
            tokenizer_config_read(&config, &arena, dirname(arena_format(&arena, "%s", path)), err);
    if (opened && !build_amended(tokenizer, document, text, &config, err))
        opened = fail_within(
            err, "%s%s", path,
            is_composed || json_object_size(config.settings) ? " with the files beside it" : "");
    tokenizer_config_free(&config);
    return opened;
}

bool tokenizer_is_in(const char *folder)
{
    return main_file(folder) != NULL;
}
