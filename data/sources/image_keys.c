/* Tells which image files have the same bytes, reading as little as it can. A file's key starts as
 * its size. Files that still share a key add a piece from their middle, and then all the rest. */
#include "base/os/parallel_for.h"
#include "base/os/system.h"
#include "data/cache.h"
#include "data/sources/image_files.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum { PIECE_BYTES = 4096, BLOCK_BYTES = 64 * 1024, FILES_PER_THREAD = 64 };
enum { MOST_UNCACHED_FILES = 4096 };

typedef struct FileKey {
    uint64_t key;
    int64_t index;
} FileKey;

typedef struct KeySearch {
    const ImageList *images;
    const DataRequest *request;
    uint64_t *keys;
    FileKey *shared; /* the files whose key another has too */
    int64_t shared_count;
    bool reads_whole;
    _Atomic int64_t next;
    atomic_bool failed;
    Error *err; /* belongs to the thread that fails first */
} KeySearch;

static int by_key(const void *first, const void *second)
{
    uint64_t a = ((const FileKey *)first)->key, b = ((const FileKey *)second)->key;
    return (a > b) - (a < b);
}

static int by_index(const void *first, const void *second)
{
    return (int)(((const FileKey *)first)->index - ((const FileKey *)second)->index);
}

/* Leaves them in the listing's order, in which a disk reads them fastest. */
static void drop_unique(KeySearch *search)
{
    FileKey *files = search->shared;
    int64_t count = search->shared_count;
    for (int64_t i = 0; i < count; i++)
        files[i].key = search->keys[files[i].index];
    qsort(files, count, sizeof *files, by_key);
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++)
        if ((kept && files[kept - 1].key == files[i].key) ||
            (i + 1 < count && files[i + 1].key == files[i].key))
            files[kept++] = files[i];
    search->shared_count = kept;
    qsort(files, kept, sizeof *files, by_index);
}

/* Gives errno, or 0. */
static int hash_part(uint64_t *hash, const char *path, Range part)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int cause = descriptor < 0 || lseek(descriptor, part.first, SEEK_SET) < 0 ? errno : 0;
    for (int64_t left = part.count; !cause && left > 0; left -= BLOCK_BYTES) {
        uint8_t bytes[BLOCK_BYTES];
        ssize_t got = file_read(descriptor, bytes, smaller(left, BLOCK_BYTES));
        cause = got < 0 ? errno : 0;
        *hash = XXH3_64bits_withSeed(bytes, larger(got, 0), *hash);
    }
    if (descriptor >= 0)
        close(descriptor);
    return cause;
}

static uint64_t unique_key(int64_t index)
{
    return XXH3_64bits_withSeed(&index, sizeof index, 1);
}

/* A file that cannot be read is no copy, and is for loading to report. */
static void hash_file(KeySearch *search, int64_t index)
{
    int64_t size = image_list_version(search->images, index).size;
    Range piece = {size / 2 / PIECE_BYTES * PIECE_BYTES, PIECE_BYTES};
    PathText path = image_list_path(search->images, index);
    int cause =
        hash_part(&search->keys[index], path.text, search->reads_whole ? (Range){0, size} : piece);
    if (cause)
        search->keys[index] = unique_key(index);
    if (cause && errno_is_transient(cause) && !atomic_exchange(&search->failed, true))
        (void)fail(search->err, "cannot read %s: %s", path.text, strerror(cause));
}

static void *hash_files(void *argument)
{
    KeySearch *search = argument;
    while (!atomic_load(&search->failed)) {
        int64_t turn = atomic_fetch_add(&search->next, 1);
        if (turn >= search->shared_count)
            break;
        hash_file(search, search->shared[turn].index);
    }
    return NULL;
}

static bool hash_shared(KeySearch *search, bool reads_whole)
{
    search->reads_whole = reads_whole;
    atomic_store(&search->next, 0);
    parallel_for((int)smaller(system_cores(), search->shared_count / FILES_PER_THREAD + 1),
                 hash_files, search);
    drop_unique(search);
    return !atomic_load(&search->failed);
}

static void start_from_sizes(KeySearch *search)
{
    search->shared_count = search->images->count;
    for (int64_t i = 0; i < search->images->count; i++) {
        int64_t size = image_list_version(search->images, i).size;
        search->keys[i] = size ? XXH3_64bits(&size, sizeof size) : unique_key(i);
        search->shared[i].index = i;
    }
    drop_unique(search);
}

static bool read_files(KeySearch *search)
{
    return hash_shared(search, false) && hash_shared(search, true);
}

static bool write_keys(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    (void)spares, (void)err;
    KeySearch *search = subject;
    if (search->request->report_work)
        search->request->report_work(
            short_text("looking for copies among %s", counted(search->images->count, "image").text)
                .text);
    if (!read_files(search))
        return false;
    fwrite(search->keys, sizeof *search->keys, search->images->count, file);
    return true;
}

/* Of the files' places, sizes and times. */
static uint64_t cache_key(const ImageList *images)
{
    uint64_t key = image_list_hash(images);
    if (images->root)
        key = XXH3_64bits_withSeed(images->root, strlen(images->root), key);
    for (int64_t i = 0; i < images->count; i++) {
        FileVersion version = image_list_version(images, i);
        int64_t facts[] = {version.size, version.modified, version.mode};
        key = XXH3_64bits_withSeed(facts, sizeof facts, key);
    }
    return key;
}

static bool find_keys(KeySearch *search, const char *cache_folder)
{
    start_from_sizes(search);
    if (search->shared_count <= MOST_UNCACHED_FILES)
        return read_files(search);
    ScratchArena arena = {0};
    CachedFile cached = {cache_folder, cache_key(search->images), "copies", write_keys, search};
    const char *path;
    ScopedFile file = {0};
    size_t bytes = search->images->count * sizeof *search->keys;
    if (cache_obtain(&path, &cached, NULL, &arena, &(Error){0}) &&
        file_map(&file, path, &(Error){0}) && file.size == bytes) {
        memcpy(search->keys, file.bytes, bytes);
        return true;
    }
    /* The cache only saves time, so a user without one still trains. */
    start_from_sizes(search);
    return read_files(search);
}

bool image_files_find_keys(Samples *samples, const OpenArgs *args, Error *err)
{
    const ImageList *images = &((const ImageFiles *)samples->state)->images;
    /* Images within a table are grouped by their bytes as it is read. */
    if (images->pack)
        return true;
    samples->keys = calloc(images->count, sizeof *samples->keys);
    KeySearch search = {images, &args->request, samples->keys,
                        calloc(images->count, sizeof(FileKey)), .err = err};
    bool is_found =
        search.keys && search.shared
            ? find_keys(&search, args->settings->cache.text)
            : fail_memory(err, "no memory to compare %" PRId64 " images", images->count);
    free(search.shared);
    return is_found;
}
