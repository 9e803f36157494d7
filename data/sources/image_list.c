/* A list is one block, so that a host's processes can share it: the names as they were found, then
 * the sorted entries, then the ImageCounts. */
#include "data/sources/image_list.h"

#include "base/os/extensions.h"
#include "base/words.h"
#include "data/image/dicom/dicom.h"
#include "data/read_guard.h"
#include "data/sources/image_scan.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#define EARLIER_RUN "the run began when Lockstep read only JPEG and PNG, and keeps to those"

static bool is_foreign(const ImageList *list, ImageKind kind)
{
    return list->only_jpeg_and_png ? kind > IMAGE_PNG : kind == IMAGE_FOREIGN;
}

/* A first part that ends sorts before one that goes on: "a/z" is before "a b/c". */
static int compare_names(const char *a, const char *b)
{
    while (*a == *b && *a && *a != '/') {
        a++;
        b++;
    }
    if ((*a == '/') != (*b == '/') && *a && *b)
        return *a == '/' ? -1 : 1;
    return strcmp(a, b);
}

static int compare_files(const void *first, const void *second, void *text)
{
    const FoundFile *a = first;
    const FoundFile *b = second;
    if (a->is_folder != b->is_folder)
        return a->is_folder ? -1 : 1;
    return compare_names((const char *)text + a->name, (const char *)text + b->name);
}

/* A folder that cannot be scanned is reported when its own split is opened. */
static bool identify_files(FileSet *set, const char *root, Error *err)
{
    FolderScan found;
    bool scanned = folder_scan(&found, root, err);
    for (int64_t i = 0; scanned && i < found.count; i++)
        if (found.files[i].id.inode)
            file_set_add(set, found.files[i].id);
    folder_scan_release(&found);
    return scanned || err->kind == ERROR_INPUT;
}

/* Drops the files of `set`, and each folder that had only such images. `found` is sorted. */
static void drop_files(FolderScan *found, FileSet *set)
{
    FoundFile *files = found->files;
    int64_t folders = 0;
    while (folders < found->count && files[folders].is_folder)
        folders++;
    for (int64_t i = 0, next = folders; i < folders; i++) {
        const char *folder = found->text + files[i].name;
        while (next < found->count && compare_names(found->text + files[next].name, folder) < 0)
            next++;
        bool loses = false, keeps = false;
        for (; next < found->count; next++) {
            if (strncmp(found->text + files[next].name, folder, strlen(folder)) != 0)
                break;
            bool is_excluded = file_set_has(set, files[next].id);
            loses |= is_excluded;
            keeps |= !is_excluded && files[next].kind != IMAGE_NONE;
        }
        files[i].is_folder = keeps || !loses;
    }
    int64_t kept = 0;
    for (int64_t i = 0; i < found->count; i++)
        if (i < folders ? files[i].is_folder : !file_set_has(set, files[i].id))
            files[kept++] = files[i];
    found->count = kept;
}

static bool exclude(FolderScan *found, ImageCounts *counts, int index, const char *root, Error *err)
{
    ScratchArena arena = {0};
    FileSet set = {.arena = &arena};
    bool identified = identify_files(&set, root, err);
    int64_t images = 0, shared = 0;
    for (int64_t i = 0; i < found->count; i++) {
        bool is_image = found->files[i].kind != IMAGE_NONE;
        images += is_image;
        shared += is_image && file_set_has(&set, found->files[i].id);
    }
    counts->has_all[index] = shared > 0 && shared == images;
    if (shared > 0 && shared < images) {
        counts->excluded[index] = shared;
        drop_files(found, &set);
    }
    return identified;
}

static void count_file(FileCount *files, int64_t name)
{
    if (files->count++ == 0)
        files->example = name;
}

static void count_other(ImageCounts *counts, const char *text, int64_t name)
{
    FileCount *files = counts->others;
    while (files < counts->others + MOST_SUFFIXES && files->count &&
           strcasecmp(path_suffix(text + files->example), path_suffix(text + name)) != 0)
        files++;
    count_file(files, name);
}

/* Counts the file, and says whether it is to be listed. */
static bool admit(ImageCounts *counts, const ImageList *list, const char *text,
                  const FoundFile *file)
{
    if (file->is_folder) {
        counts->folders++;
        return true;
    }
    if (file->kind == IMAGE_NONE) {
        count_other(counts, text, file->name);
        return false;
    }
    bool foreign = is_foreign(list, file->kind);
    if (foreign && image_kind_by_name(text + file->name) == IMAGE_NONE) {
        count_file(&counts->disguised, file->name);
        return false;
    }
    if (foreign)
        count_file(&counts->foreign, file->name);
    counts->has_png |= file->kind == IMAGE_PNG;
    counts->has_dicom |= file->kind == IMAGE_DICOM && !foreign;
    counts->images++;
    return true;
}

static bool fill_block(SharedResult *block, FolderScan *found, const ImageList *list, Error *err)
{
    ImageCounts counts = {.hidden = found->hidden};
    sort_with(found->files, found->count, sizeof *found->files, compare_files, found->text);
    for (int i = 0; i < MOST_EXCLUDED; i++)
        if (list->excluded[i] && !exclude(found, &counts, i, list->excluded[i], err))
            return false;
    int64_t text_bytes = round_up((int64_t)found->text_bytes, sizeof(int64_t));
    char *text =
        realloc(found->text, text_bytes + found->count * sizeof(ImageEntry) + sizeof counts);
    if (!text)
        return fail_memory(err, "no memory for the names of %" PRId64 " files", found->count);
    found->text = NULL;
    ImageEntry *next = (ImageEntry *)(text + text_bytes);
    for (int64_t i = 0; i < found->count; i++)
        if (admit(&counts, list, text, &found->files[i]))
            *next++ = (ImageEntry){found->files[i].name, found->files[i].version};
    memcpy(next, &counts, sizeof counts);
    *block = (SharedResult){{.size = (char *)next - text + sizeof counts}, text};
    return true;
}

static bool make_block(SharedResult *block, void *subject, Error *err)
{
    const ImageList *list = subject;
    FolderScan found;
    bool made = folder_scan(&found, list->root, err) && fill_block(block, &found, list, err);
    folder_scan_release(&found);
    return made;
}

bool image_list_scan(ImageList *list, const HostShared *host_shared, Error *err)
{
    SharedResult block;
    bool scanned = host_shared_obtain(&block, host_shared, make_block, list, err);
    list->owned = block.owned;
    if (!scanned)
        return false;
    list->text = block.bytes.data;
    list->counts = (const ImageCounts *)(list->text + block.bytes.size) - 1;
    list->count = list->counts->images;
    list->folder_count = list->counts->folders;
    list->entries = (const ImageEntry *)list->counts - list->count - list->folder_count;
    return true;
}

void image_list_release(ImageList *list)
{
    free(list->owned);
}

const char *image_list_name(const ImageList *list, int64_t index)
{
    return list->text + list->entries[list->folder_count + index].name;
}

FileVersion image_list_version(const ImageList *list, int64_t index)
{
    return list->entries[list->folder_count + index].version;
}

const char *image_list_folder(const ImageList *list, int64_t index)
{
    return list->text + list->entries[index].name;
}

PathText image_list_path(const ImageList *list, int64_t index)
{
    const char *name = image_list_name(list, index);
    if (list->root)
        return folder_path(list->root, name);
    PathText path;
    snprintf(path.text, sizeof path.text, "%s", name);
    return path;
}

bool image_list_read(Bytes *file, const ImageList *list, int64_t index, Workspace *workspace,
                     Error *err)
{
    const ImagePack *pack = list->pack;
    if (pack) {
        read_guard_note(pack->source);
        *file =
            (Bytes){pack->file.bytes + pack->starts[index], image_list_version(list, index).size};
        return true;
    }
    if (!workspace_read(file, workspace, image_list_path(list, index).text, err))
        return false;
    return !list->only_jpeg_and_png || !is_foreign(list, image_kind_by_content(*file)) ||
           refuse(err, "it is in another format, and " EARLIER_RUN);
}

uint64_t image_list_hash(const ImageList *list)
{
    uint64_t hash = 0;
    for (int64_t i = 0; i < list->count; i++) {
        const char *name = image_list_name(list, i);
        hash = XXH3_64bits_withSeed(name, strlen(name), hash);
    }
    return hash;
}

bool image_list_check_formats(const ImageList *list, bool disguised_too, Error *err)
{
    FileCount foreign = list->counts->foreign;
    FileCount disguised = disguised_too ? list->counts->disguised : (FileCount){0};
    if (foreign.count + disguised.count == 0)
        return true;
    return refuse(
        err, "%s, and it has %" PRId64 " in other formats, such as %s; convert or remove those",
        list->only_jpeg_and_png ? EARLIER_RUN : "only " IMAGE_FORMATS " can be read",
        foreign.count + disguised.count,
        list->text + (foreign.count ? foreign : disguised).example);
}

bool image_list_check_module(const ImageList *list, Error *err)
{
    if (!list->counts->has_dicom || dicom_require(err))
        return true;
    err->kind = ERROR_INPUT;
    return false;
}

static const char *append_count(Arena *arena, const char *text, int64_t count, const char *what)
{
    if (count == 0)
        return text;
    return arena_format(arena, "%s%s%" PRId64 " %s", text ? text : "", text ? ", " : "", count,
                        what);
}

const char *image_list_ignored_text(Arena *arena, const ImageList *list)
{
    const ImageCounts *counts = list->counts;
    const char *text = append_count(arena, NULL, counts->disguised.count, "in other image formats");
    int64_t total = counts->disguised.count + counts->hidden;
    for (int i = 0; i <= MOST_SUFFIXES && counts->others[i].count; i++) {
        const char *suffix = path_suffix(list->text + counts->others[i].example);
        ShortText quoted = word_quoted(suffix);
        const char *what = *suffix ? quoted.text : "without a suffix";
        text =
            append_count(arena, text, counts->others[i].count, i < MOST_SUFFIXES ? what : "others");
        total += counts->others[i].count;
    }
    text = append_count(arena, text, counts->hidden, "hidden");
    if (!text)
        return NULL;
    return arena_format(arena, "%" PRId64 " file%s (%s)", total, total == 1 ? "" : "s", text);
}

bool image_list_check_unchanged(const ImageList *list, int64_t index, const FileVersion *seen,
                                Error *err)
{
    if (list->pack)
        return true;
    FileVersion before = image_list_version(list, index);
    FileVersion now = seen ? *seen : before;
    bool unchanged = (seen || file_version_read(&now, image_list_path(list, index).text, err)) &&
                     file_version_compare(before, now, err);
    /* A file that has since been forbidden would otherwise count as damaged from now on. */
    if (unchanged && !seen && now.mode != before.mode)
        unchanged = refuse(err, DATA_CHANGED "it has other permissions" DATA_CHANGED_REMEDY);
    return unchanged || fail_within(err, "%s", image_list_path(list, index).text);
}
