/* The binary versions of CIFAR-10 and CIFAR-100. A file is records and nothing else: one label, or
 * a coarse and a fine one, then 32 x 32 bytes of red, of green and of blue. */
#include "base/config/text_file.h"
#include "base/magic.h"
#include "data/data_files.h"
#include "data/read_guard.h"
#include "data/sources/source.h"

#include <ctype.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

enum { SIDE = 32, COLOURS = 3, PLANE_BYTES = SIDE * SIDE, IMAGE_BYTES = COLOURS * PLANE_BYTES };

typedef struct Edition {
    const char *name;
    int label_bytes;
    int classes[2]; /* of each label; the last one counts */
    const char *names_file;
    const char *train_files[6]; /* these two end with NULL */
    const char *test_files[2];
    const char *python_file;
} Edition;

static const Edition editions[] = {
    {.name = "CIFAR-10",
     .label_bytes = 1,
     .classes = {10},
     .names_file = "batches.meta.txt",
     .train_files = {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
                     "data_batch_5.bin"},
     .test_files = {"test_batch.bin"},
     .python_file = "batches.meta"},
    {.name = "CIFAR-100",
     .label_bytes = 2,
     .classes = {20, 100},
     .names_file = "fine_label_names.txt",
     .train_files = {"train.bin"},
     .test_files = {"test.bin"},
     .python_file = "meta"},
};

typedef struct Batch {
    const char *path;
    const DataFile *source;
    MappedFile file;
    int64_t records;
} Batch;

typedef struct Cifar {
    const Edition *edition;
    int count;
    Batch *batches;
} Cifar;

static int64_t record_bytes(const Edition *edition)
{
    return edition->label_bytes + IMAGE_BYTES;
}

static bool refuse_python(Error *err)
{
    return refuse(err, "it is the Python version of CIFAR, which is pickled; download the binary "
                       "version, cifar-10-binary.tar.gz or cifar-100-binary.tar.gz");
}

static bool add_folder(Cifar *cifar, Arena *arena, const char *folder, bool training, Error *err)
{
    for (const Edition *edition = editions; edition < editions + COUNT_OF(editions); edition++) {
        const char *const *name = training ? edition->train_files : edition->test_files;
        if (!folder_has(folder, *name))
            continue;
        for (; *name; name++)
            ARENA_APPEND(arena, cifar->batches, cifar->count,
                         (Batch){.path = arena_format(arena, "%s/%s", folder, *name)});
        return true;
    }
    for (int i = 0; i < COUNT_OF(editions); i++)
        if (folder_has(folder, editions[i].python_file))
            return refuse_python(err);
    return refuse(err,
                  "it holds neither %s nor %s; name the unpacked folder, cifar-10-batches-bin or "
                  "cifar-100-binary, or the files themselves",
                  *(training ? editions[0].train_files : editions[0].test_files),
                  *(training ? editions[1].train_files : editions[1].test_files));
}

static bool is_edition(MappedFile file, const Edition *edition)
{
    if (file.size == 0 || file.size % record_bytes(edition) != 0)
        return false;
    for (size_t record = 0; record < file.size; record += record_bytes(edition))
        for (int i = 0; i < edition->label_bytes; i++)
            if (file.bytes[record + i] >= edition->classes[i])
                return false;
    return true;
}

/* Some sizes are whole records of both editions, so the labels decide too. */
static bool recognise(const Edition **edition, MappedFile file, Error *err)
{
    enum { TAR_MAGIC_OFFSET = 257 };
    bool ten = is_edition(file, &editions[0]);
    bool hundred = is_edition(file, &editions[1]);
    *edition = &editions[hundred];
    if (ten != hundred)
        return true;
    if (ten)
        return refuse(err, "its size and labels fit both CIFAR-10 and CIFAR-100; split it into two "
                           "files, and list them");
    Bytes contents = {file.bytes, file.size};
    if (bytes_start_with(contents, "\x1f\x8b") ||
        bytes_hold_at(contents, TAR_MAGIC_OFFSET, MAGIC("ustar")))
        return refuse(err, "it is an archive; unpack the binary version with tar -xf, and name the "
                           "folder that comes out");
    if (bytes_start_with(contents, "\x80"))
        return refuse_python(err);
    return refuse(err,
                  "its %zu bytes are neither CIFAR-10 (records of 3073 bytes, with a label below "
                  "10) nor CIFAR-100 (3074 bytes, with labels below 20 and 100); it is cut short "
                  "or damaged, so download it again",
                  file.size);
}

/* `expected` is the edition of the files before it, or NULL. */
static bool open_batch(Batch *batch, const Edition **expected, Error *err)
{
    const Edition *edition;
    if (!file_map(&batch->file, batch->path, err))
        return false;
    if (!recognise(&edition, batch->file, err))
        return fail_within(err, "%s", batch->path);
    if (*expected && edition != *expected)
        return refuse(err, "%s is %s, but the files before it are %s; name files of one data set",
                      batch->path, edition->name, (*expected)->name);
    *expected = edition;
    batch->records = (int64_t)batch->file.size / record_bytes(edition);
    return true;
}

static bool list_batches(Cifar *cifar, Arena *arena, const SplitFiles *source, bool training,
                         Error *err)
{
    for (int i = 0; i < source->path_count; i++) {
        const char *path = source->paths[i].text;
        if (!path_is_folder(path))
            ARENA_APPEND(arena, cifar->batches, cifar->count, (Batch){.path = path});
        else if (!add_folder(cifar, arena, path, training, err))
            return fail_within(err, "%s", path);
    }
    return true;
}

/* Leaves out the training files that `source` names too. Its errors are reported when its own split
 * opens. */
static void exclude(Cifar *cifar, Arena *arena, const OpenArgs *args, Split split,
                    const SplitFiles *source)
{
    Cifar other = {0};
    list_batches(&other, arena, source, false, &(Error){0});
    FileSet set = {.arena = arena};
    struct stat status;
    for (int i = 0; i < other.count; i++)
        if (stat(other.batches[i].path, &status) == 0)
            file_set_add(&set, file_id(&status));
    int kept = 0;
    for (int i = 0; i < cifar->count; i++)
        if (stat(cifar->batches[i].path, &status) != 0 || !file_set_has(&set, file_id(&status)))
            cifar->batches[kept++] = cifar->batches[i];
    if (kept == 0) {
        source_warn_of_same_data(args, split);
    } else if (kept < cifar->count) {
        source_note_overlap(args, split, cifar->count - kept, "files");
        cifar->count = kept;
    }
}

static bool open_batches(Cifar *cifar, Arena *arena, const OpenArgs *args, Error *err)
{
    bool training = args->split == SPLIT_TRAIN;
    if (!list_batches(cifar, arena, args->files, training, err))
        return false;
    if (training) {
        exclude(cifar, arena, args, SPLIT_VALID, &args->settings->valid);
        exclude(cifar, arena, args, SPLIT_TEST, &args->settings->test);
    }
    for (int i = 0; i < cifar->count; i++) {
        Batch *batch = &cifar->batches[i];
        batch->source = data_files_add(args->request.files, batch->path);
        if (!open_batch(batch, &cifar->edition, err))
            return false;
    }
    return true;
}

/* Points at the pixels. The label (in CIFAR-100 the fine one) is the byte before them. */
static const uint8_t *image_at(const Cifar *cifar, int64_t index)
{
    const Batch *batch = cifar->batches;
    for (; index >= batch->records; batch++)
        index -= batch->records;
    read_guard_note(batch->source);
    return batch->file.bytes + index * record_bytes(cifar->edition) + cifar->edition->label_bytes;
}

static bool read_labels(Samples *samples, const Cifar *cifar, Error *err)
{
    int64_t count = 0;
    for (int i = 0; i < cifar->count; i++)
        count += cifar->batches[i].records;
    if (!samples_reserve(samples, count, err))
        return false;
    for (int64_t i = 0; i < count; i++)
        samples->labels[i] = image_at(cifar, i)[-1];
    samples->classes = cifar->edition->classes[cifar->edition->label_bytes - 1];
    return true;
}

static bool split_class_names(Samples *samples, char *text, Error *err)
{
    const char **names = NULL;
    int count = 0;
    for (char *rest, *line = strtok_r(text, "\r\n", &rest); line;
         line = strtok_r(NULL, "\r\n", &rest)) {
        for (size_t end = strlen(line); end && isblank((unsigned char)line[end - 1]);)
            line[--end] = '\0';
        if (!*line)
            continue;
        if (!class_name_check(line, err))
            return false;
        ARENA_APPEND(&samples->arena, names, count, line);
    }
    samples->class_names = names;
    return count == samples->classes ||
           refuse(err, "it has %d names for %" PRId64 " classes; give one a line, or remove it",
                  count, samples->classes);
}

static bool read_class_names(Samples *samples, const Cifar *cifar, Error *err)
{
    enum { LONGEST_TEXT = 64 * 1024 };
    Arena *arena = &samples->arena;
    const char *folder = dirname(arena_format(arena, "%s", cifar->batches[0].path));
    if (!folder_has(folder, cifar->edition->names_file))
        return true;
    const char *path = arena_format(arena, "%s/%s", folder, cifar->edition->names_file);
    ScopedFile file = {0};
    if (!file_map(&file, path, err))
        return false;
    if (file.size > LONGEST_TEXT)
        return refuse(err,
                      "%s: it is past the limit of %d bytes; give one name a line, or remove it",
                      path, LONGEST_TEXT);
    Bytes names = utf8_without_mark((Bytes){file.bytes, file.size});
    char *text =
        arena_format(arena, "%.*s", (int)names.size, names.size ? (const char *)names.data : "");
    return split_class_names(samples, text, err) || fail_within(err, "%s", path);
}

static bool open_cifar(Samples *samples, const OpenArgs *args, Error *err)
{
    const SplitFiles *source = args->files;
    if (source->path_count == 0)
        return settings_refuse(err, &source->origin, NULL,
                               "expected the unpacked folder, a .bin file or a list of them");
    samples->inputs_from = (FileRef){&source->origin, NULL, source->paths[0].text};
    samples->labels_from = samples->inputs_from;
    samples->shape = SHAPE(TYPE_U8, SIDE, SIDE, COLOURS);
    Cifar *cifar = samples->state = ARENA_NEW(&samples->arena, Cifar, 1);
    if (args->train && args->train->state)
        cifar->edition = ((const Cifar *)args->train->state)->edition;
    if (!open_batches(cifar, &samples->arena, args, err) || !read_labels(samples, cifar, err) ||
        !(args->train || read_class_names(samples, cifar, err)))
        return settings_fail(err, &source->origin, NULL);
    return samples_scan(samples, args, err);
}

static bool load_cifar(void *sample, const Samples *samples, LoadArgs args, Error *err)
{
    (void)err;
    const uint8_t *planes = image_at(samples->state, args.index);
    uint8_t *pixels = sample;
    for (int i = 0; i < PLANE_BYTES; i++)
        for (int colour = 0; colour < COLOURS; colour++)
            pixels[i * COLOURS + colour] = planes[colour * PLANE_BYTES + i];
    return true;
}

static void close_cifar(void *state)
{
    Cifar *cifar = state;
    for (int i = 0; i < cifar->count; i++)
        file_unmap(&cifar->batches[i].file);
}

const Source cifar_source = {"cifar",
                             &array_modality,
                             .open = open_cifar,
                             .load = load_cifar,
                             .close = close_cifar,
                             .splits_share_folder = true};
