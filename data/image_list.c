/* A list is one block, so that a host's processes can share it: the names as they were found, each
 * ending with a zero, then the sorted offsets, then a Trailer. */
#include "data/image_list.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

static const struct {
    const char *extension;
    ImageKind kind;
} kinds[] = {
    {"jpg", IMAGE_JPEG},     {"jpeg", IMAGE_JPEG},    {"png", IMAGE_PNG},
    {"jpe", IMAGE_JPEG},     {"jfif", IMAGE_JPEG},    {"webp", IMAGE_FOREIGN},
    {"bmp", IMAGE_FOREIGN},  {"gif", IMAGE_FOREIGN},  {"tif", IMAGE_FOREIGN},
    {"tiff", IMAGE_FOREIGN}, {"heic", IMAGE_FOREIGN}, {"heif", IMAGE_FOREIGN},
    {"avif", IMAGE_FOREIGN}, {"jxl", IMAGE_FOREIGN},  {"jp2", IMAGE_FOREIGN},
    {"ppm", IMAGE_FOREIGN},  {"pgm", IMAGE_FOREIGN},  {"pbm", IMAGE_FOREIGN},
    {"pnm", IMAGE_FOREIGN},  {"tga", IMAGE_FOREIGN},  {"exr", IMAGE_FOREIGN},
    {"dcm", IMAGE_FOREIGN},  {"dng", IMAGE_FOREIGN},  {"cr2", IMAGE_FOREIGN},
    {"nef", IMAGE_FOREIGN},  {"arw", IMAGE_FOREIGN},
};

ImageKind image_kind(const char *name)
{
    const char *dot = strrchr(name, '.');
    for (int i = 0; dot && i < COUNT_OF(kinds); i++)
        if (strcasecmp(dot + 1, kinds[i].extension) == 0)
            return kinds[i].kind;
    return IMAGE_NONE;
}

typedef struct Trailer {
    int64_t count;
    int64_t folder_count;
} Trailer;

typedef struct Scan {
    FILE *block;
    Trailer found;
    size_t root_length; /* with its slash */
    char path[PATH_MAX];
} Scan;

/* A folder that the scan is within. */
typedef struct Level {
    const struct Level *parent;
    struct stat identity;
    size_t length; /* of its path, with a slash */
} Level;

static bool refuse_listing(const Scan *scan, Error *err)
{
    return refuse(err, "cannot list %s: %s", scan->path, strerror(errno));
}

/* Turns DT_LNK and DT_UNKNOWN into what the entry leads to. Below the top, a link with the name of
 * an image is taken at its word, since some sets are a million such links. */
static bool resolve_type(int *type, const Scan *scan, const Level *level, Error *err)
{
    if (*type == DT_LNK && level->parent && image_kind(scan->path + level->length))
        *type = DT_REG;
    if (*type != DT_LNK && *type != DT_UNKNOWN)
        return true;
    struct stat status;
    if (stat(scan->path, &status) == 0)
        *type = IFTODT(status.st_mode);
    else if (image_kind(scan->path + level->length))
        *type = DT_REG;
    else if (errno != ELOOP)
        return refuse(err, "cannot follow %s: %s; repair or remove the link", scan->path,
                      strerror(errno));
    return true;
}

static void record(Scan *scan, size_t end)
{
    fwrite_unlocked(scan->path + scan->root_length, 1, end + 1 - scan->root_length, scan->block);
}

static bool scan_folder(Scan *scan, const Level *parent, size_t length, Error *err);

static bool scan_entry(Scan *scan, const Level *level, const struct dirent *entry, Error *err)
{
    const char *name = entry->d_name;
    if (name[0] == '.' || strcmp(name, "__MACOSX") == 0)
        return true;
    size_t end = level->length + strlen(name);
    if (end + 2 > sizeof scan->path)
        return refuse(err, "a path is longer than the limit of %d bytes: %s", PATH_MAX - 2,
                      scan->path);
    memcpy(scan->path + level->length, name, end + 1 - level->length);
    int type = entry->d_type;
    if (!resolve_type(&type, scan, level, err))
        return false;
    if (type == DT_DIR)
        return scan_folder(scan, level, end, err);
    if (type == DT_REG && image_kind(name)) {
        record(scan, end);
        scan->found.count++;
    }
    return true;
}

static bool scan_entries(Scan *scan, Level *level, DIR *folder, Error *err)
{
    if (fstat(dirfd(folder), &level->identity) != 0)
        return refuse_listing(scan, err);
    for (const Level *outer = level->parent; outer; outer = outer->parent)
        if (outer->identity.st_dev == level->identity.st_dev &&
            outer->identity.st_ino == level->identity.st_ino)
            return true;
    memcpy(scan->path + level->length - 1, "/", 2);
    if (level->parent && !level->parent->parent) {
        record(scan, level->length);
        scan->found.folder_count++;
    }
    const struct dirent *entry;
    for (errno = 0; (entry = readdir(folder)); errno = 0)
        if (!scan_entry(scan, level, entry, err))
            return false;
    scan->path[level->length] = '\0';
    return errno == 0 || refuse_listing(scan, err);
}

static bool scan_folder(Scan *scan, const Level *parent, size_t length, Error *err)
{
    DIR *folder = opendir(scan->path);
    if (!folder)
        return refuse_listing(scan, err);
    bool scanned =
        scan_entries(scan, &(Level){.parent = parent, .length = length + 1}, folder, err);
    closedir(folder);
    return scanned;
}

/* A first part that ends sorts before one that goes on: "a/z" is before "a b/c". */
static int compare_names(const void *first, const void *second, void *text)
{
    const char *a = (const char *)text + *(const int64_t *)first;
    const char *b = (const char *)text + *(const int64_t *)second;
    while (*a == *b && *a && *a != '/') {
        a++;
        b++;
    }
    if ((*a == '/') != (*b == '/') && *a && *b)
        return *a == '/' ? -1 : 1;
    return strcmp(a, b);
}

/* Completes a block that holds the names. */
static bool append_index(Product *block, Trailer found, Error *err)
{
    int64_t text_bytes = round_up((int64_t)block->bytes.size, sizeof(int64_t));
    int64_t total = found.folder_count + found.count;
    size_t size = text_bytes + total * sizeof(int64_t) + sizeof found;
    char *text = realloc(block->owned, size);
    if (!text)
        return fail_memory(err, "no memory for the names of %" PRId64 " images", found.count);
    *block = (Product){{.size = size}, text};
    int64_t *folders = (int64_t *)(text + text_bytes);
    int64_t *images = folders + found.folder_count;
    for (int64_t offset = 0, folder = 0, image = 0; folder + image < total;) {
        int64_t end = offset + (int64_t)strlen(text + offset);
        *(text[end - 1] == '/' ? &folders[folder++] : &images[image++]) = offset;
        offset = end + 1;
    }
    qsort_r(folders, found.folder_count, sizeof *folders, compare_names, text);
    qsort_r(images, found.count, sizeof *images, compare_names, text);
    memcpy(folders + total, &found, sizeof found);
    return true;
}

static bool make_block(Product *block, void *subject, Error *err)
{
    const char *root = ((const ImageList *)subject)->root;
    Scan scan = {.root_length = strlen(root) + 1};
    if (scan.root_length >= sizeof scan.path)
        return refuse(err, "the path is longer than the limit of %d bytes", PATH_MAX - 2);
    memcpy(scan.path, root, scan.root_length);
    char *text = NULL;
    scan.block = open_memstream(&text, &block->bytes.size);
    if (!scan.block)
        return fail_memory(err, "no memory to list the images");
    bool scanned = scan_folder(&scan, NULL, scan.root_length - 1, err);
    bool held = !ferror(scan.block);
    held &= fclose(scan.block) == 0;
    block->owned = text;
    if (scanned && !held)
        return fail_memory(err, "no memory for the names of %" PRId64 " images", scan.found.count);
    return scanned && append_index(block, scan.found, err);
}

bool image_list_scan(ImageList *list, const char *root, const Commons *commons, Error *err)
{
    *list = (ImageList){.root = root};
    Product block;
    bool scanned = commons_obtain(&block, commons, make_block, list, err);
    list->owned = block.owned;
    if (!scanned)
        return false;
    list->text = block.bytes.data;
    const Trailer *trailer = (const Trailer *)(list->text + block.bytes.size) - 1;
    list->count = trailer->count;
    list->folder_count = trailer->folder_count;
    list->offsets = (const int64_t *)trailer - list->count - list->folder_count;
    return true;
}

void image_list_release(ImageList *list)
{
    free(list->owned);
}

const char *image_list_name(const ImageList *list, int64_t index)
{
    return list->text + list->offsets[list->folder_count + index];
}

const char *image_list_folder(const ImageList *list, int64_t index)
{
    return list->text + list->offsets[index];
}

PathText image_list_path(const ImageList *list, int64_t index)
{
    PathText path;
    bool has_slash = list->root[strlen(list->root) - 1] == '/';
    snprintf(path.text, sizeof path.text, "%s%s%s", list->root, has_slash ? "" : "/",
             image_list_name(list, index));
    return path;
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

bool image_list_check_formats(const ImageList *list, Error *err)
{
    int64_t count = 0;
    const char *first = NULL;
    for (int64_t i = 0; i < list->count; i++)
        if (image_kind(image_list_name(list, i)) == IMAGE_FOREIGN && count++ == 0)
            first = image_list_name(list, i);
    return count == 0 || refuse(err,
                                "only JPEG and PNG can be read, and it has %" PRId64 " in other "
                                "formats, such as %s; convert or remove those",
                                count, first);
}
