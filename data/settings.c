/* The table of the `data` section, and that of its formats. */
#include "base/config/numeral.h"
#include "base/hub/reference.h"
#include "data/augment/augment.h"
#include "data/sources/source.h"

#include <string.h>

/* The registry of sources. The list that a format is in decides which keys apply to it. */
#define ARRAY_FILE_SOURCES(X) X(idx) X(npy) X(npz) X(cifar) X(image_folder)
#define TOKEN_FILE_SOURCES(X) X(text) X(tokens)
#define SOURCES(X) \
    ARRAY_FILE_SOURCES(X) X(synthetic) TOKEN_FILE_SOURCES(X) X(synthetic_tokens) X(table)

#define DECLARE(id) extern const Source id##_source;
#define NAME(id) id##_source.name,
#define WORD(id) #id " "

SOURCES(DECLARE)
DECLARE(synthetic_texts)
static const char *const formats[] = {SOURCES(NAME) NULL};

#define ARRAY_FORMATS ARRAY_FILE_SOURCES(WORD) "synthetic table"
#define TEXT_FORMATS TOKEN_FILE_SOURCES(WORD) "synthetic_tokens"
#define FILE_FORMATS ARRAY_FILE_SOURCES(WORD) TOKEN_FILE_SOURCES(WORD) "table"
#define IMAGE_FILE_FORMATS "image_folder table"
#define RESIZED_ARRAY_FORMATS "idx npy npz"

const Source *data_source(const DataSettings *settings)
{
    const Source *source = (const Source *)formats[settings->format];
    if (source == &synthetic_tokens_source && settings->classes)
        return &synthetic_texts_source;
    return source == &table_source ? table_source_for(&settings->columns) : source;
}

bool data_is_table(const DataSettings *settings)
{
    return formats[settings->format] == table_source.name;
}

bool data_has_answers(const DataSettings *settings)
{
    return data_is_table(settings) && !settings->columns.label.count;
}

/* In the order of Resize, Interpolation, OnError, TableHeader, TableQuoting, DecimalMark,
 * Copies, TextSplit and TokenType. */
static const char *const resizes[] = {"crop", "pad", "stretch", "crop_floor", NULL};
static const char *const interpolations[] = {"bilinear", "bicubic", NULL};
static const char *const error_policies[] = {"stop", "replace", NULL};
static const char *const headers[] = {"auto", "present", "absent", NULL};
static const char *const quotings[] = {"auto", "csv", "none", NULL};
static const char *const decimal_marks[] = {"auto", "point", "comma", NULL};
static const char *const copy_policies[] = {"together", "anywhere", NULL};
static const char *const text_splits[] = {"lines", "stream", NULL};
static const char *const token_types[] = {"auto",   "uint8", "uint16", "int32",
                                          "uint32", "int64", "uint64", NULL};

static const Field split_fields[] = {
    {FIELD(SplitFiles, images), .result_neutral = true, .required = true,
     .help = "The file of inputs: N x H x W or N x H x W x C images, or N x F feature vectors."},
    {FIELD(SplitFiles, labels), .result_neutral = true,
     .help = "The file of N class numbers, from 0, where -100 marks a sample without a target. In "
             "regression it holds N or N x K numbers."},
    {FIELD(SplitFiles, targets), .result_neutral = true, .help = "Another name for `labels`."},
};

static const Section split_section = {
    .name = "files",
    .help = "The two files that hold a split of idx or npy data, or for npz two arrays, as in "
            "set.npz/x_train.",
    SECTION(SplitFiles, split_fields),
};

static bool read_pair(SplitFiles *files, const Item *item, const char *path, Arena *arena,
                      Error *err)
{
    if (!settings_read(files, &split_section, item, path, arena, err))
        return false;
    if (files->labels.text && files->targets.text)
        return settings_refuse(err, &files->origin, "targets",
                               "this is another name for labels; give one of the two");
    return files->labels.text || files->targets.text ||
           settings_refuse(err, &files->origin, "labels",
                           "this key is required; name the file of labels or targets");
}

/* What follows the number that a scalar starts with, less spaces; NULL if it starts with none. */
static const char *after_number(Numeral *number, const Item *item)
{
    const char *text = item->kind == ITEM_SCALAR ? item->text : "";
    const char *end = text + numeral_scan(number, text);
    return end == text ? NULL : end + strspn(end, " ");
}

/* Unlike a plain section, a split that is not given stays zeroed, and is not written. */
static bool read_split(void *member, const Field *field, const Item *item, const char *path,
                       Arena *arena, Error *err)
{
    SplitFiles *files = member;
    if (item->kind == ITEM_MAP)
        return read_pair(files, item, path, arena, err);
    const char *unit = after_number(&(Numeral){0}, item);
    bool listed = item->kind == ITEM_LIST;
    if ((unit && strcmp(unit, "%") == 0) || (listed && item->count == 0))
        return item_refuse(err, item, path,
                           "expected a path, a list of paths or {images: FILE, labels: FILE}");
    *files = (SplitFiles){.origin = {item, path, false}, .path_count = listed ? item->count : 1};
    files->paths = ARENA_NEW(arena, Path, files->path_count);
    for (int i = 0; i < files->path_count; i++)
        if (!field_path.read(&files->paths[i], field, listed ? item->values[i] : item, path, arena,
                             err))
            return false;
    return true;
}

static bool read_split_or_part(void *member, const Field *field, const Item *item, const char *path,
                               Arena *arena, Error *err)
{
    Numeral percent;
    const char *unit = after_number(&percent, item);
    if (unit && !*unit)
        return item_refuse(err, item, path,
                           "expected a percentage of the training set, such as 10%%; for a folder "
                           "of this name, write ./%s",
                           item->text);
    if (!unit || strcmp(unit, "%") != 0)
        return read_split(member, field, item, path, arena, err);
    if (percent.value <= 0 || percent.value >= 100)
        return item_refuse(err, item, path,
                           "%s is not above 0%% and below 100%%; for no validation, leave the key "
                           "out or set it to null",
                           item->text);
    *(SplitFiles *)member = (SplitFiles){.percent = percent.value};
    return true;
}

static Item *write_split(const void *member, const Field *field, Arena *arena)
{
    const SplitFiles *files = member;
    if (files->percent > 0)
        return item_scalar(arena, arena_format(arena, "%s%%", numeral_text(files->percent).text));
    if (files->path_count == 0)
        return settings_write(files, &split_section, arena);
    Item *list = item_new(arena, ITEM_LIST);
    for (int i = 0; i < files->path_count; i++)
        item_append(arena, list, field_path.write(&files->paths[i], field, arena));
    return list->count == 1 ? list->values[0] : list;
}

/* A percentage is text, as a path is. */
static json_t *split_schema(const Field *field)
{
    return json_pack("{s:[o, o, {s:s, s:o, s:i}]}", "anyOf", field_section.schema(field),
                     field_path.schema(field), "type", "array", "items", field_path.schema(field),
                     "minItems", 1);
}

static const FieldType field_split = {read_split, write_split, split_schema,
                                      .noun = "paths, or two files"};
static const FieldType field_split_or_part = {read_split_or_part, write_split, split_schema,
                                              .noun = "paths, two files or a percentage"};

static bool read_tokenizer(void *member, const Field *field, const Item *item, const char *path,
                           Arena *arena, Error *err)
{
    TokenizerSource *source = member;
    source->train = item->kind == ITEM_SCALAR && strcmp(item->text, field->word) == 0;
    return source->train || field_path_or_hub.read(&source->path, field, item, path, arena, err);
}

static Item *write_tokenizer(const void *member, const Field *field, Arena *arena)
{
    const TokenizerSource *source = member;
    return source->train ? item_scalar(arena, field->word)
                         : field_path_or_hub.write(&source->path, field, arena);
}

static json_t *tokenizer_schema(const Field *field)
{
    return field_path.schema(field);
}

static const FieldType field_tokenizer = {read_tokenizer, write_tokenizer, tokenizer_schema,
                                          .noun = "path"};

static const Field column_fields[] = {
    {FIELD(ColumnSettings, text), .help = "The column of text, or two for a pair of texts."},
    {FIELD_OF(ColumnSettings, image, &field_text),
     .help = "The column of images: their paths, or their bytes in a Parquet file."},
    {FIELD(ColumnSettings, features),
     .help = "The columns of numbers and categories. Without this key, `text` and `image`, they "
             "are all the other columns but the rows' ids."},
    {FIELD(ColumnSettings, label), .known_as = "target labels",
     .help = "The column of classes, or the columns of numbers to regress. For multilabel it is "
             "several columns of 0 and 1, or one that lists classes. Every task but causal_lm "
             "requires it."},
    {FIELD_OF(ColumnSettings, group, &field_text),
     .help =
         "A column, such as the patient, whose rows with one value stay on one side of a split."},
    {FIELD(ColumnSettings, prompt), .known_as = "instruction question",
     .help =
         "For causal_lm: the column of prompts, or several that are joined by an empty line. "
         "Without this key, `completion` and `messages`, columns with the usual names are found."},
    {FIELD_OF(ColumnSettings, completion, &field_text), .known_as = "answer response output",
     .help = "The column of answers, which alone have a loss."},
    {FIELD_OF(ColumnSettings, messages, &field_text), .known_as = "conversations",
     .help = "In place of those two, a column that lists messages, each with a role and a content. "
             "The assistant's have a loss."},
    {FIELD_OF(ColumnSettings, system, &field_text), .help = "A column of system messages."},
};

static const Section column_section = {
    .name = "columns",
    .help = "What a table's columns hold. Each is given by its name, or by its number from 0.",
    SECTION(ColumnSettings, column_fields),
};

static const Field normalize_fields[] = {
    {FIELD(Normalize, mean), .default_text = "0",
     .help = "What is subtracted: one number, or one per channel or feature."},
    {FIELD(Normalize, std), .default_text = "1", .min = {OPEN, 0},
     .help = "What the difference is divided by: one number, or one per channel or feature."},
};

static const Section normalize_section = {
    .name = "normalize",
    .help = "The model sees (x - mean) / std.",
    SECTION(Normalize, normalize_fields),
};

/* The splits, the tokenizer, the field, the token type and the cache do not affect the result,
 * because the fingerprint covers what they lead to, and `on_error` because a step that could be
 * finished under `stop` is the same under `replace`. */
static const Field data_fields[] = {
    {FIELD(DataSettings, format), .required = true, .choices = formats,
     .help =
         "How samples are stored: IDX files as MNIST has them, gzipped or not; NumPy's .npy or "
         ".npz "
         "files; the binary version of CIFAR-10 or CIFAR-100; a folder of image files "
         "for each class; synthetic images that need no file; UTF-8 text or JSON Lines, gzipped or "
         "not; the token files of nanoGPT and llm.c; random tokens that need no file; or a table "
         "in CSV, TSV, JSON or Parquet."},
    {FIELD_OF(DataSettings, train, &field_split), .section = &split_section, .required = true,
     .known_as = "path dir folder data_dir dataset train_file train_dir", .result_neutral = true,
     .only = FILE_FORMATS,
     .help =
         "The training set: two files for idx and npy; an archive, or two of its arrays, for npz; "
         "the unpacked folder, a file or a list of "
         "files for cifar; the folder that holds the classes for image_folder; a file, a folder or "
         "a list of them for text and tokens; likewise, or a pattern such as train-*.parquet, for "
         "table."},
    {FIELD_OF(DataSettings, valid, &field_split_or_part), .section = &split_section,
     .known_as = "eval dev validation validation_file validation_split val_dir",
     .result_neutral = true,
     .help = "The validation set. A percentage, such as 10%, holds out that part of the training "
             "set: of each class, with the images of a subfolder together; of whole lines or "
             "records; or the end of a stream. Without this key there is no validation."},
    {FIELD_OF(DataSettings, test, &field_split), .section = &split_section, .result_neutral = true,
     .only = FILE_FORMATS, .help = "The test set, which training checks but never evaluates."},
    {FIELD(DataSettings, columns), .section = &column_section, .only = "table"},
    {FIELD(DataSettings, root), .result_neutral = true, .only = "table",
     .help = "The folder that the paths of images start from. Without this key it is the table's."},
    {FIELD(DataSettings, header), .result_neutral = true, .default_text = "auto",
     .choices = headers, .only = "table",
     .help = "Whether a CSV or TSV file names its columns. With `auto` it does, unless `columns` "
             "gives only numbers."},
    {FIELD_OF(DataSettings, delimiter, &field_text), .result_neutral = true, .only = "table",
     .known_as = "sep separator",
     .help = "The character between a row's cells, or `tab`. Without this key it is inferred: a "
             "comma, a semicolon, a tab or a bar."},
    {FIELD_OF(DataSettings, encoding, &field_text), .result_neutral = true, .only = "table",
     .help =
         "The encoding of a file that is not UTF-8, as iconv names it: latin1, cp1252, shift_jis."},
    {FIELD(DataSettings, quoting), .result_neutral = true, .default_text = "auto",
     .choices = quotings, .only = "table",
     .help =
         "Whether a cell may be in double quotes, as in CSV, or a quote is only text. With `auto` "
         "cells may be, unless the quotes of a TSV file show otherwise."},
    {FIELD(DataSettings, decimal), .result_neutral = true, .default_text = "auto",
     .choices = decimal_marks, .only = "table",
     .help = "The decimal mark of a CSV or TSV file. With `auto`, the file's other numbers tell "
             "what 1,234 means."},
    {FIELD(DataSettings, folds), .min = {CLOSED, 2}, .max = {CLOSED, 1000}, .only = ARRAY_FORMATS,
     .help = "For cross-validation, in place of `valid`: the parts that the training set is cut "
             "into, with each class in proportion and each group whole."},
    {FIELD(DataSettings, fold), .min = {CLOSED, 0}, .only = ARRAY_FORMATS,
     .help = "The one of the `folds` that is held out for validation, from 0."},
    {FIELD(DataSettings, samples), .default_text = "4096", .min = {CLOSED, 1}, .max = {CLOSED, 2e7},
     .only = "synthetic synthetic_tokens",
     .help = "The number of samples, those held out included."},
    {FIELD(DataSettings, size), .default_text = "224", .min = {CLOSED, 1}, .max = {CLOSED, 4096},
     .only = IMAGE_FILE_FORMATS " synthetic", .help = "The height and width of a sample."},
    {FIELD(DataSettings, size), .min = {CLOSED, 1}, .max = {CLOSED, 4096},
     .only = RESIZED_ARRAY_FORMATS,
     .help =
         "The height and width that images are resized to. Without this key they stay as stored."},
    {FIELD(DataSettings, channels), .default_text = "3", .min = {CLOSED, 1}, .max = {CLOSED, 16},
     .only = IMAGE_FILE_FORMATS " synthetic",
     .help = "The channels of a sample. Image files are read as grey with 1, or as RGB with 3."},
    {FIELD(DataSettings, channels), .min = {CLOSED, 1}, .max = {CLOSED, 16},
     .only = RESIZED_ARRAY_FORMATS,
     .help = "The channels that grey images are repeated in. Without this key they stay as stored, "
             "unless they are resized for model.weights that take RGB."},
    {FIELD(DataSettings, bit_depth), .min = {CLOSED, 8}, .max = {CLOSED, FULL_BIT_DEPTH},
     .only = IMAGE_FILE_FORMATS " " RESIZED_ARRAY_FORMATS,
     .help =
         "The bits that are in use in images of 16: with 12, white is 4095. Without this key it "
         "is the least even number that holds the training set's pixels."},
    {FIELD(DataSettings, resize), .default_text = "crop", .choices = resizes,
     .only = IMAGE_FILE_FORMATS,
     .help = "How an image of another shape is resized to `size`: scaled to cover it and cut about "
             "its centre, scaled to lie within it and padded with black, or distorted. "
             "crop_floor crops as transformers does, which rounds half an odd margin down."},
    {FIELD(DataSettings, resize), .choices = resizes, .only = RESIZED_ARRAY_FORMATS,
     .help = "As for image files, and likewise `crop` without this key."},
    {FIELD(DataSettings, crop_fraction), .default_text = "1", .min = {CLOSED, 0.1},
     .max = {CLOSED, 1}, .only = IMAGE_FILE_FORMATS,
     .help =
         "An image is resized to `size` over this number, and its centre is kept. With a size of "
         "224, 0.875 is torchvision's Resize(256) and CenterCrop(224)."},
    {FIELD(DataSettings, interpolation), .default_text = "bilinear", .choices = interpolations,
     .only = IMAGE_FILE_FORMATS,
     .help = "The filter that scales images. Both antialias, as in Pillow."},
    {FIELD(DataSettings, interpolation), .choices = interpolations, .only = RESIZED_ARRAY_FORMATS,
     .help = "As for image files, and likewise `bilinear` without this key."},
    {FIELD(DataSettings, on_error), .result_neutral = true, .default_text = "stop",
     .choices = error_policies, .only = IMAGE_FILE_FORMATS,
     .help = "Whether a damaged image stops the run, or is named, counted and replaced: by another "
             "in training, and by nothing in evaluation."},
    {FIELD(DataSettings, cache), .result_neutral = true, .only = IMAGE_FILE_FORMATS " text",
     .help = "A folder that keeps the images decoded and shrunk, or the text tokenized, for later "
             "epochs and runs. Without this key, images are not kept, and text is kept in "
             "$XDG_CACHE_HOME/lockstep or ~/.cache/lockstep."},
    {FIELD_OF(DataSettings, tokenizer, &field_tokenizer), .result_neutral = true, .word = "train",
     .only = "text tokens table",
     .help = "A BPE or WordPiece: a tokenizer.json, a vocab.json with merges.txt beside "
             "it, a vocab.txt, or a folder or hf://ORG/NAME with one. With `train`, one is learned "
             "from the training text. Without this key it is the one beside model.weights, or else "
             "is learned."},
    {FIELD(DataSettings, sequence_length), .min = {CLOSED, 2}, .max = {CLOSED, MAX_SEQUENCE},
     .only = TEXT_FORMATS " table", .known_as = "block_size max_length max_seq_length seq_len",
     .help = "The most tokens of a sample, special ones included. Without this key it is the most "
             "that the model takes; for a table, no more than the longest training sample needs."},
    {FIELD(DataSettings, shortest_sequence), .min = {CLOSED, 3}, .max = {CLOSED, MAX_SEQUENCE},
     .only = "synthetic_tokens",
     .help = "Gives the samples random lengths from this to `sequence_length`, so that they are "
             "packed as lines of text are."},
    {FIELD(DataSettings, split), .default_text = "lines", .choices = text_splits, .only = "text",
     .help = "Whether each line is a sample, or several if it is too long; or all text is joined "
             "and cut into samples of `sequence_length`."},
    {FIELD(DataSettings, mask_rate), .default_text = "0.15", .min = {OPEN, 0}, .max = {CLOSED, 1},
     .only = TEXT_FORMATS, .known_as = "mlm_probability mask_prob",
     .help = "The part of a sample's tokens that a masked language model must predict."},
    {FIELD_OF(DataSettings, field, &field_text), .result_neutral = true, .only = "text",
     .help = "Makes the files JSON Lines, and names the field of each record that holds its text."},
    {FIELD(DataSettings, chat_format), .section = &chat_format_section, .only = "table text",
     .known_as = "chat_template template"},
    {FIELD(DataSettings, token_type), .result_neutral = true, .default_text = "auto",
     .choices = token_types, .only = "tokens", .known_as = "dtype",
     .help = "The NumPy type of the ids in token files that have no header. With `auto` it is "
             "uint16, and a file that evidently holds another type is refused."},
    {FIELD(DataSettings, classes), .default_text = "10", .min = {CLOSED, 1}, .max = {CLOSED, 1e6},
     .only = "synthetic", .help = "The number of classes, which the images take in turn."},
    {FIELD(DataSettings, classes), .min = {CLOSED, 1}, .max = {CLOSED, 1e6},
     .only = "synthetic_tokens",
     .help = "Gives the samples so many classes in turn, for a classifier."},
    {FIELD(DataSettings, split_seed), .default_text = "0", .min = {CLOSED, 0},
     .help = "Chooses the samples, subfolders, lines or records that a percentage as `valid` "
             "holds out, and the tokens that evaluation masks. It is apart from `seed`, "
             "so that runs with different seeds are evaluated on the same samples."},
    /* The data's fingerprint covers the split. */
    {FIELD(DataSettings, copies), .result_neutral = true, .default_text = "together",
     .choices = copy_policies, .only = ARRAY_FILE_SOURCES(WORD) "table",
     .help = "Whether identical arrays or image files stay on one side of a percentage or a fold. "
             "With `anywhere` they are not looked for, so validation may score too well."},
    {FIELD(DataSettings, shuffle), .default_text = "true",
     .help = "Whether each epoch takes the training set in a new order, or all take it as stored."},
    {FIELD(DataSettings, augment), .default_text = "[]", .variants = augment_sections,
     .only = ARRAY_FORMATS,
     .help = "Random changes to each training image, applied in the order listed and before "
             "`normalize`."},
    {FIELD(DataSettings, normalize), .section = &normalize_section, .only = ARRAY_FORMATS,
     .help = "The model sees (x - mean) / std, where x is an 8-bit pixel over 255, a 16-bit pixel "
             "over the white of `bit_depth`, or any other value as stored."},
    {FIELD(DataSettings, workers), .result_neutral = true, .default_text = "auto", .word = "auto",
     .min = {CLOSED, 0}, .max = {CLOSED, MAX_WORKERS},
     .help = "Threads per host that prepare micro-batches ahead of their use. With 0, each device "
             "prepares its own. The number changes no result."},
};

/* A table takes the keys of images or of text only if it has such a column. */
static const char *unmet_need(const void *settings, const Field *field)
{
    const ColumnSettings *columns = &((const DataSettings *)settings)->columns;
    if (!data_is_table(settings))
        return NULL;
    const char *image_keys = "root size channels bit_depth resize crop_fraction interpolation "
                             "on_error copies augment normalize";
    if (!columns->image && words_include(image_keys, field->key))
        return "data.columns.image";
    if (data_has_answers(settings))
        return NULL;
    if (!columns->text.count && words_include("tokenizer sequence_length", field->key))
        return "data.columns.text";
    if (strcmp(field->key, "chat_format") == 0)
        return "prompts and answers, and data.columns has a label";
    return NULL;
}

const Section data_section = {
    .name = "data",
    .help = "The samples to train on and to evaluate on, and how they are prepared.",
    SECTION(DataSettings, data_fields),
    .unmet_need = unmet_need,
};
