/* The targets of a causal language model: each token's label is the token that follows it. */
#include "data/dataset_private.h"
#include "data/text/packing.h"

static bool check_tokenizer(const Tokenizer *tokenizer, const char *name, Error *err)
{
    return !tokenizer || !tokenizer_is_word_piece(tokenizer) ||
           refuse(err,
                  "%s is WordPiece, which drops the spaces and line ends that a causal model must "
                  "write; use a tokenizer like GPT-2's, or train one",
                  name);
}

static bool describe(Dataset *dataset, const DataRequest *request, Error *err)
{
    (void)request, (void)err;
    TextInfo *info = &dataset->info.text;
    for (Split split = 0; split < SPLIT_COUNT; split++) {
        const CorpusStats *stats = &dataset->text.stored[split].stats;
        if (stats->sampled_tokens)
            info->target_bytes[split] = (double)stats->text_bytes / (double)stats->sampled_tokens;
    }
    return true;
}

static void pack(TokenPacker *packer, const TextSample *sample)
{
    Range shifted = {sample->tokens.first + 1, sample->tokens.count};
    corpus_read(packer->ids + packer->next, sample->corpus, sample->tokens);
    corpus_read(packer->labels + packer->next, sample->corpus, shifted);
}

const Targets next_token_targets = {.describe = describe,
                                    .holdout_phrase = "the records",
                                    .check_tokenizer = check_tokenizer,
                                    .lookahead_tokens = 1,
                                    .counts_bytes = true,
                                    .pack = pack};
