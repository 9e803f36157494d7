/* NumPy's .npz: a zip archive of .npy files, which is treated as a folder of them. A member that is
 * stored plainly is used where it lies in the mapped archive, and any other is inflated. */
#include "base/os/extensions.h"
#include "base/os/system.h"
#include "data/sources/array_pair.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_MEMBERS = 1000 };
/* libarchive takes the checksum of a block with a 32-bit length. */
enum { BLOCK_BYTES = 1 << 30 };

typedef struct Zip {
    struct archive *archive;
    struct archive_entry *entry; /* NULL after the last */
    int seen;
} Zip;

static void zip_close(Zip *zip)
{
    archive_read_free(zip->archive);
}

#define ScopedZip __attribute__((cleanup(zip_close))) Zip

static bool refuse_damage(const Zip *zip, Error *err)
{
    if (archive_errno(zip->archive) == ENOMEM)
        return fail_memory(err, "no memory to inflate it");
    const char *cause = archive_error_string(zip->archive);
    cause = cause ? cause : "it is cut short";
    return refuse(err, "it is damaged, or no .npz archive (%.*s); download or save it again",
                  (int)strcspn(cause, "\n"), cause);
}

static bool zip_open(Zip *zip, const MappedFile *file, Error *err)
{
    *zip = (Zip){.archive = archive_read_new()};
    if (!zip->archive)
        return fail_memory(err, "no memory to read it");
    archive_read_support_format_zip_seekable(zip->archive);
    return archive_read_open_memory2(zip->archive, file->bytes, file->size, BLOCK_BYTES) ==
               ARCHIVE_OK ||
           refuse_damage(zip, err);
}

static bool zip_next(Zip *zip, Error *err)
{
    int status = archive_read_next_header(zip->archive, &zip->entry);
    if (status == ARCHIVE_EOF)
        zip->entry = NULL;
    else if (status < ARCHIVE_WARN)
        return refuse_damage(zip, err);
    return !zip->entry || ++zip->seen <= MAX_MEMBERS ||
           refuse(err, "it has more than %d arrays, which is the limit; save all images as one",
                  MAX_MEMBERS);
}

/* As NumPy calls it, without the suffix. */
static const char *array_name(Arena *arena, const char *file_name)
{
    const char *name = file_name ? file_name : "";
    size_t suffix = strcmp(path_suffix(name), ".npy") == 0 ? strlen(".npy") : 0;
    return arena_format(arena, "%.*s", (int)(strlen(name) - suffix), name);
}

PathText array_file_path(const char *path)
{
    PathText file;
    snprintf(file.text, sizeof file.text, "%s", path);
    char *slash = strrchr(file.text, '/');
    if (slash && glob_matches_any_case("*.npz/*", path)) {
        *slash = '\0';
        if (path_is_folder(file.text))
            *slash = '/';
    }
    return file;
}

/* The list ends with NULL. */
static bool list_members(Texts *names, const MappedFile *file, Arena *arena, Error *err)
{
    ScopedZip zip;
    if (!zip_open(&zip, file, err))
        return false;
    *names = (Texts){0};
    do {
        if (!zip_next(&zip, err))
            return false;
        ARENA_APPEND(arena, names->values, names->count,
                     zip.entry ? array_name(arena, archive_entry_pathname(zip.entry)) : NULL);
    } while (zip.entry);
    return --names->count > 0 || refuse(err, "it holds no arrays; save it again");
}

#define INPUT_WORDS "@(image?(s)|img?(s)|input?(s)|x|data|features)"
#define LABEL_WORDS "@(label?(s)|target?(s)|y)"

static const char *const split_words[SPLIT_COUNT] = {"train?(ing)", "@(val?(id?(ation))|dev)",
                                                     "test?(ing)"};

static int count_matches(const char **found, Texts names, const char *pattern)
{
    int count = 0;
    for (int i = 0; i < names.count; i++) {
        if (glob_matches_any_case(pattern, names.values[i])) {
            *found = names.values[i];
            count++;
        }
    }
    return count;
}

/* Such as train_images or x_train; and in an archive of one split, images or x. */
static const char *usual_member(Texts names, Split split, bool wants_labels, Arena *arena)
{
    if (names.count == 1)
        return names.values[0];
    const char *words = wants_labels ? LABEL_WORDS : INPUT_WORDS;
    const char *part = split_words[split];
    const char *found = NULL;
    int count = count_matches(
        &found, names, arena_format(arena, "@(%s?(_)%s|%s?(_)%s)", part, words, words, part));
    if (count == 0)
        count = count_matches(&found, names, words);
    if (count == 0 && names.count == 2)
        count = count_matches(&found, names, wants_labels ? "arr_1" : "arr_0");
    return count == 1 ? found : NULL;
}

static bool find_member(const char **path, Split split, bool wants_labels, const char *form,
                        Arena *arena, Error *err)
{
    if (strcmp(array_file_path(*path).text, *path) != 0)
        return true;
    ScopedFile file = {0};
    Texts names;
    if (!file_map(&file, *path, err))
        return false;
    if (!list_members(&names, &file, arena, err))
        return fail_within(err, "%s", *path);
    const char *name = usual_member(names, split, wants_labels, arena);
    if (!name)
        return refuse(
            err, "%s: its names do not tell which array has the %s %s; name one of %s, as in %s",
            *path, split_names[split], wants_labels ? "labels" : "images",
            words_joined(arena, names.values), form);
    *path = folder_file(arena, *path, name);
    return true;
}

bool npz_find_inputs(const char **path, Arena *arena, Error *err)
{
    return find_member(path, SPLIT_TEST, false, folder_file(arena, path_name(*path), "NAME"), arena,
                       err);
}

static bool zip_find(Zip *zip, const MappedFile *file, const char *member, Error *err)
{
    ScratchArena arena = {0};
    member = array_name(&arena, member);
    if (!zip_open(zip, file, err))
        return false;
    do {
        if (!zip_next(zip, err))
            return false;
    } while (zip->entry &&
             strcmp(array_name(&arena, archive_entry_pathname(zip->entry)), member) != 0);
    Texts names;
    return zip->entry || (list_members(&names, file, &arena, err) &&
                          word_refuse(err, member, names.values, "the archive has no such array"));
}

/* A member that is being read. */
typedef struct Extraction {
    Zip *zip;
    int64_t size;
    Bytes block; /* the latest; empty after the last */
} Extraction;

static bool next_block(Extraction *member, Error *err)
{
    int status;
    do {
        member->block = (Bytes){0};
        status = archive_read_data_block(member->zip->archive, &member->block.data,
                                         &member->block.size, &(la_int64_t){0});
    } while (status == ARCHIVE_OK && member->block.size == 0);
    /* A wrong checksum is only a warning to libarchive. */
    return status == ARCHIVE_OK || status == ARCHIVE_EOF || refuse_damage(member->zip, err);
}

/* Reads on to the end, where the checksum is compared. `copy` may be NULL. */
static bool read_member(uint8_t *copy, Extraction *member, Error *err)
{
    int64_t done = 0;
    while (member->block.size && (int64_t)member->block.size <= member->size - done) {
        if (copy)
            memcpy(copy + done, member->block.data, member->block.size);
        done += (int64_t)member->block.size;
        if (!next_block(member, err))
            return false;
    }
    return (done == member->size && !member->block.size) ||
           refuse(err, "it is not of the size that the archive gives; download or save it again");
}

static bool verify_member(void *member, Error *err)
{
    return read_member(NULL, member, err);
}

static bool inflate_member(SharedResult *result, void *subject, Error *err)
{
    Extraction *member = subject;
    if (member->size > system_memory_bytes())
        return refuse(err,
                      "inflated, it has %s, more than this machine's memory of %s; save it with "
                      "numpy.savez, whose arrays are read from disk as needed",
                      bytes_text(member->size).text, bytes_text(system_memory_bytes()).text);
    *result = (SharedResult){{.size = member->size}, malloc(larger(member->size, 1))};
    if (!result->owned)
        return fail_memory(err, "no memory for its %s", bytes_text(member->size).text);
    return read_member(result->owned, member, err);
}

bool npz_parse(Array *array, const char *path, const HostShared *host_shared, Error *err)
{
    ScopedZip zip = {0};
    if (!zip_find(&zip, &array->file, path_name(path), err))
        return false;
    Extraction member = {&zip, .size = larger(archive_entry_size(zip.entry), 0)};
    if (!next_block(&member, err))
        return false;
    /* libarchive lends stored bytes straight from the archive. */
    uintptr_t offset = (uintptr_t)member.block.data - (uintptr_t)array->file.bytes;
    if (offset < array->file.size && (size_t)member.size <= array->file.size - offset) {
        Bytes stored = {member.block.data, member.size};
        return host_shared_compute(&(uint64_t){0}, sizeof(uint64_t), host_shared, verify_member,
                                   &member, err) &&
               npy_describe(array, stored, err);
    }
    SharedResult inflated;
    bool is_read = host_shared_obtain(&inflated, host_shared, inflate_member, &member, err);
    array->buffer = inflated.owned;
    file_unmap(&array->file);
    return is_read && npy_describe(array, inflated.bytes, err);
}

static bool find_array(FileRef *from, const OpenArgs *args, bool wants_labels, Arena *arena,
                       Error *err)
{
    const SplitFiles *files = args->files;
    if (files->path_count)
        *from = (FileRef){&files->origin, NULL, files->paths[0].text};
    else if (!wants_labels)
        *from = (FileRef){&files->origin, "images", files->images.text};
    else
        *from = array_labels_ref(files);
    const char *name = path_name(from->name);
    const char *form = arena_format(arena, "{images: %s/NAME, labels: %s/NAME}", name, name);
    return find_member(&from->name, args->split, wants_labels, form, arena, err) ||
           settings_fail(err, from->origin, from->key);
}

static bool open_npz(Samples *samples, const OpenArgs *args, Error *err)
{
    const Origin *origin = &args->files->origin;
    if (args->files->path_count > 1)
        return settings_refuse(err, origin, NULL, "expected the path of one .npz file");
    if (!find_array(&samples->inputs_from, args, false, &samples->arena, err) ||
        !find_array(&samples->labels_from, args, true, &samples->arena, err))
        return false;
    const char *inputs = samples->inputs_from.name;
    if (strcmp(inputs, samples->labels_from.name) == 0)
        return settings_refuse(err, origin, NULL,
                               "%s would be both the images and the labels; write {images: "
                               "FILE.npz/NAME, labels: FILE.npz/NAME}",
                               inputs);
    return array_pair_read(samples, args, npz_parse, err);
}

const Source npz_source = {"npz",
                           &array_modality,
                           .open = open_npz,
                           .load = array_pair_load,
                           .close = array_pair_close,
                           .has_numeric_targets = true,
                           .resizes_arrays = true,
                           .splits_share_folder = true};
