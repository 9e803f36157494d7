#include "data/tokenizer/fetch.h"

#include "base/hub/repository.h"
#include "data/tokenizer/parts.h"

#define SIDE_FILES                       \
    "config.json " FILE_TOKENIZER_CONFIG \
    " special_tokens_map.json added_tokens.json " FILE_CHAT_TEMPLATE
#define OLDER_FILES FILE_MERGES " " FILE_VOCAB " " FILE_WORD_PIECES

static bool fetch_files(HubRepository *repository, const char *reference, Error *err)
{
    bool has_one_file;
    return hub_open(repository, reference, err) &&
           hub_fetch_optional(repository, SIDE_FILES, err) &&
           hub_fetch(&has_one_file, repository, FILE_TOKENIZER, err) &&
           (has_one_file || hub_fetch_optional(repository, OLDER_FILES, err));
}

bool tokenizer_fetch(Path *path, Arena *arena, Error *err)
{
    if (!hub_is_reference(path->text))
        return true;
    ScopedRepository repository = {0};
    if (!fetch_files(&repository, path->text, err))
        return false;
    if (!repository.commit || !tokenizer_is_in(hub_snapshot(arena, &repository))) {
        hub_explain_absence(err, &repository, FILE_TOKENIZER);
        return false;
    }
    hub_remember(&repository);
    path->text = hub_snapshot(arena, &repository);
    return true;
}

bool tokenizer_fetch_beside(Path weights, Error *err)
{
    ScopedRepository repository = {0};
    return !hub_is_reference(weights.text) || fetch_files(&repository, weights.text, err);
}
