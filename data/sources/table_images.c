/* `format: table` with `columns.image`: each row names an image file, or holds one. */
#include "data/cache.h"
#include "data/sources/image_files.h"
#include "data/sources/image_paths.h"
#include "data/sources/image_scan.h"
#include "data/table/cells.h"
#include "data/table/rows.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct ImageTable {
    ImageFiles files;
    ImageCounts counts;
    ImagePack pack;
    /* What the list and the pack borrow. */
    char *names;
    ImageEntry *entries;
    int64_t *starts;
    size_t name_bytes, name_room, entry_room, start_room;
} ImageTable;

typedef struct ImageReading {
    Samples *samples;
    const OpenArgs *args;
    ImageFinder finder;
    FoundImage found;       /* of the latest row, if it names a file */
    XXH128_hash_t identity; /* of the latest row's image */
    /* The images of data.valid and data.test, which training leaves out. */
    StringMap excluded[MOST_EXCLUDED];
    StringMap *collected; /* one of those, while it is filled or compared */
    int64_t packed_bytes;
    FILE *pack_file; /* these two, while it is written */
    uint64_t pack_hash;
} ImageReading;

/* What is the same for one image, by whatever path or link. It is lent until the next call. */
static bool identify(Bytes *identity, ImageReading *reading, const InputRow *row, Error *err)
{
    Cell cell = row->cells[0];
    if (cell.kind == CELL_BYTES) {
        reading->identity = XXH3_128bits(cell.value.data, cell.value.size);
    } else {
        Bytes name = cell.kind == CELL_TEXT ? cell_trimmed(cell) : (Bytes){0};
        if (name.size == 0)
            return refuse(err, "%s has no image; give the path of one, or remove the row",
                          word_quoted(row->names.values[0]).text);
        ScratchArena arena = {0};
        const char *root = reading->args->settings->root.text;
        if (!image_find(&reading->found, &reading->finder,
                        root ? root : dirname(arena_format(&arena, "%s", row->path)),
                        arena_format(&arena, "%.*s", (int)name.size, (const char *)name.data), err))
            return false;
        FileId id = file_id(&reading->found.status);
        reading->identity = (XXH128_hash_t){id.inode, id.device};
    }
    *identity = (Bytes){&reading->identity, sizeof reading->identity};
    return true;
}

static RowVisitor image_visitor(ImageReading *reading,
                                bool (*visit)(const InputRow *, void *, Error *))
{
    const char **column = (const char **)&reading->args->settings->columns.image;
    return (RowVisitor){.columns = {1, column}, .visit = visit, .context = reading};
}

/* Visits every row of a split, and says whether all visits succeeded. A fault is reported when the
 * split itself is opened. */
static bool survey(ImageReading *reading, Split split,
                   bool (*visit)(const InputRow *, void *, Error *))
{
    ScratchArena arena = {0};
    OpenArgs args = *reading->args;
    args.split = split;
    args.tables = &args.all_tables[split];
    args.request.is_unlabelled = true;
    args.request.files = &(DataFiles){.arena = &arena};
    Samples rows = {0};
    bool is_read = rows_read(&rows, &args, image_visitor(reading, visit), &(Error){0});
    samples_close(&rows);
    return is_read;
}

static bool collect(const InputRow *row, void *context, Error *err)
{
    ImageReading *reading = context;
    Bytes identity;
    return !identify(&identity, reading, row, err) ||
           string_map_add(reading->collected, identity, 0, err);
}

static bool is_collected(const InputRow *row, void *context, Error *err)
{
    ImageReading *reading = context;
    Bytes identity;
    return identify(&identity, reading, row, err) &&
           string_map_find(reading->collected, identity) != ABSENT;
}

/* A split that has every training image is warned of, and takes none away. */
static void find_excluded(ImageReading *reading)
{
    for (int i = 0; i < MOST_EXCLUDED; i++) {
        if (!reading->args->all_tables[SPLIT_VALID + i].count)
            continue;
        reading->collected = &reading->excluded[i];
        survey(reading, SPLIT_VALID + i, collect);
        if (!survey(reading, SPLIT_TRAIN, is_collected))
            continue;
        source_warn_of_same_data(reading->args, SPLIT_VALID + i);
        ((ImageTable *)reading->samples->state)->counts.has_all[i] = true;
        string_map_free(reading->collected);
        *reading->collected = (StringMap){0};
    }
}

static bool admit(Bytes *identity, const InputRow *row, void *context, Error *err)
{
    ImageReading *reading = context;
    ImageTable *table = reading->samples->state;
    if (!identify(identity, reading, row, err))
        return false;
    for (int i = 0; identity->size && i < MOST_EXCLUDED; i++) {
        if (string_map_find(&reading->excluded[i], *identity) != ABSENT) {
            table->counts.excluded[i]++;
            *identity = (Bytes){0};
        }
    }
    return true;
}

static bool add_entry(ImageTable *table, const char *name, FileVersion version, ImageKind kind,
                      Error *err)
{
    ImageCounts *counts = &table->counts;
    size_t size = strlen(name) + 1;
    if (!RESERVE(table->names, table->name_room, table->name_bytes + size, err) ||
        !RESERVE(table->entries, table->entry_room, counts->images + 1, err))
        return false;
    memcpy(table->names + table->name_bytes, name, size);
    table->entries[counts->images++] = (ImageEntry){(int64_t)table->name_bytes, version};
    if (kind == IMAGE_FOREIGN && counts->foreign.count++ == 0)
        counts->foreign.example = (int64_t)table->name_bytes;
    counts->has_dicom |= kind == IMAGE_DICOM;
    table->name_bytes += size;
    return true;
}

static bool add_image(const InputRow *row, void *context, Error *err)
{
    ImageReading *reading = context;
    ImageTable *table = reading->samples->state;
    Cell cell = row->cells[0];
    uint64_t *fingerprint = &reading->samples->stats.fingerprint;
    *fingerprint = XXH3_64bits_withSeed(cell.value.data, cell.value.size, *fingerprint);
    bool is_held = cell.kind == CELL_BYTES;
    if (row->index > 0 && is_held != (table->starts != NULL))
        return refuse(err, "some rows hold their image and others name a file; save all one way");
    if (!is_held) {
        const char *path = reading->found.path.text;
        ImageKind kind;
        return image_kind_of(&kind, AT_FDCWD, path, err) &&
               add_entry(table, path, file_version(&reading->found.status), kind, err);
    }
    if (!RESERVE(table->starts, table->start_room, row->index + 1, err))
        return false;
    table->starts[row->index] = reading->packed_bytes;
    reading->packed_bytes += (int64_t)cell.value.size;
    ScratchArena arena = {0};
    return add_entry(table, arena_format(&arena, "%s:%" PRId64, row->path, row->line),
                     (FileVersion){.size = (int64_t)cell.value.size},
                     image_kind_by_content(cell.value), err);
}

static bool write_image(const InputRow *row, void *context, Error *err)
{
    (void)err;
    ImageReading *reading = context;
    Bytes image = row->cells[0].value;
    fwrite(image.data, 1, image.size, reading->pack_file);
    reading->pack_hash = XXH3_64bits_withSeed(image.data, image.size, reading->pack_hash);
    return true;
}

static bool write_pack(FILE *file, FILE *const spares[SPARE_FILES], void *subject, Error *err)
{
    (void)spares;
    ImageReading *reading = subject;
    reading->pack_file = file;
    RowVisitor visitor = image_visitor(reading, write_image);
    visitor.admit = admit;
    if (!rows_revisit(reading->samples, visitor, err))
        return false;
    return reading->pack_hash == reading->samples->stats.fingerprint ||
           refuse(err, DATA_CHANGED "the table's images were not the same twice; start again");
}

static bool open_pack(ImageReading *reading, Error *err)
{
    Samples *samples = reading->samples;
    const OpenArgs *args = reading->args;
    ImageTable *table = samples->state;
    ImagePack *pack = &table->pack;
    *pack = (ImagePack){.key = samples->stats.fingerprint, .starts = table->starts};
    CachedFile cached = {args->settings->cache.text, pack->key, "pack", write_pack, reading};
    const char *path;
    if (!cache_obtain(&path, &cached, args->request.host_shared, &samples->arena, err))
        return false;
    pack->source = data_files_add_cache(args->request.files, path);
    table->files.images.pack = pack;
    return file_map(&pack->file, path, err);
}

static bool list_images(ImageReading *reading, Error *err)
{
    Samples *samples = reading->samples;
    const OpenArgs *args = reading->args;
    ImageTable *table = samples->state;
    if (args->split == SPLIT_TRAIN)
        find_excluded(reading);
    RowVisitor visitor = image_visitor(reading, add_image);
    visitor.admit = admit;
    if (!rows_read(samples, args, visitor, err))
        return false;
    for (int i = 0; i < MOST_EXCLUDED; i++)
        if (table->counts.excluded[i])
            source_note_overlap(args, SPLIT_VALID + i, table->counts.excluded[i], "images");
    ImageList *images = &table->files.images;
    *images = (ImageList){.count = samples->count,
                          .counts = &table->counts,
                          .text = table->names,
                          .entries = table->entries};
    if (args->settings->on_error == ON_ERROR_STOP &&
        !image_list_check_formats(images, false, err)) {
        error_append(err, DAMAGE_REMEDY);
        return file_ref_fail(err, samples->inputs_from);
    }
    return !table->starts || open_pack(reading, err);
}

static bool open_table(Samples *samples, const OpenArgs *args, Error *err)
{
    if (!image_files_check_settings(args->settings, err))
        return false;
    samples->state = ARENA_NEW(&samples->arena, ImageTable, 1);
    ImageReading reading = {.samples = samples, .args = args};
    bool is_listed = list_images(&reading, err);
    image_finder_release(&reading.finder);
    for (int i = 0; i < MOST_EXCLUDED; i++)
        string_map_free(&reading.excluded[i]);
    return is_listed && image_files_open(samples, args, false, err);
}

static const char *name_of(Arena *arena, const Samples *samples, int64_t index)
{
    const ImageTable *table = samples->state;
    return arena_format(arena, "%s", image_list_name(&table->files.images, index));
}

static void close_table(void *state)
{
    ImageTable *table = state;
    image_files_close(&table->files);
    file_unmap(&table->pack.file);
    free(table->names);
    free(table->entries);
    free(table->starts);
}

const Source table_images_source = {"table",
                                    &array_modality,
                                    .open = open_table,
                                    .load = image_files_load,
                                    .file_of = image_files_file_of,
                                    .check_unchanged = image_files_check_unchanged,
                                    .name_of = name_of,
                                    .close = close_table,
                                    .decodes_images = true,
                                    .has_numeric_targets = true};
