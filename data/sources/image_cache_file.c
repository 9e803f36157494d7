/* Threads take images in turn and append them as they finish, so the order of the pixels in the
 * file varies, and what an entry leads to does not. */
#include "data/sources/image_cache_file.h"

#include "base/os/parallel_for.h"
#include "base/os/system.h"

#include <errno.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

enum { PIXEL_ALIGNMENT = 8 };

typedef struct Build {
    const CacheRecipe *recipe;
    int descriptor;
    CacheEntry *entries;
    _Atomic int64_t next_image;
    _Atomic int64_t end;
    atomic_bool failed;
    Error *err; /* belongs to the thread that fails first */
} Build;

static bool fail_writing(Error *err)
{
    return fail(err, "cannot write it: %s; make room, or name another folder", strerror(errno));
}

static bool write_at(int descriptor, Bytes bytes, int64_t offset, Error *err)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t written = pwrite(descriptor, (const char *)bytes.data + done, bytes.size - done,
                                 offset + (int64_t)done);
        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return fail_writing(err);
        done += written;
    }
    return true;
}

static ImageSize shrunken_size(const CacheRecipe *recipe, ImageSize picture)
{
    Framing plain = fit_framing(&recipe->fit, picture, NULL);
    double for_plain =
        fmax((double)plain.rows.count / plain.height, (double)plain.columns.count / plain.width);
    double for_crops = sqrt(recipe->crop_area / (double)(picture.height * picture.width));
    double factor = fmin(fmax(for_plain, for_crops), 1);
    return (ImageSize){(int64_t)ceil((double)picture.height * factor),
                       (int64_t)ceil((double)picture.width * factor)};
}

static bool decode(Bytes *pixels, CacheEntry *entry, const CacheRecipe *recipe, const char *path,
                   Workspace *workspace, Error *err)
{
    Bytes file;
    ImageSize picture;
    if (!workspace_read(&file, &picture, workspace, path, err))
        return false;
    ResizePolicy fit = recipe->fit;
    if (recipe->crop_area > 0) {
        ImageSize kept = shrunken_size(recipe, picture);
        fit = (ResizePolicy){SHAPE(fit.sample.type, kept.height, kept.width, fit.sample.dims[2]),
                             RESIZE_STRETCH, 1, fit.interpolation};
    }
    Framing framing = fit_framing(&fit, picture, NULL);
    if (!scratch_reserve(&workspace->pixels, shape_bytes(fit.sample), err) ||
        !image_render(workspace->pixels.data, fit.sample, workspace->images, file, &framing, err))
        return false;
    *pixels = (Bytes){workspace->pixels.data, shape_bytes(fit.sample)};
    *entry = (CacheEntry){.picture = picture, .kept = {fit.sample.dims[0], fit.sample.dims[1]}};
    return true;
}

static bool add_image(Build *build, int64_t index, Workspace *workspace, Error *err)
{
    CacheEntry *entry = &build->entries[index];
    ImagePath path = image_list_path(build->recipe->images, index);
    Bytes bytes;
    bool decoded = decode(&bytes, entry, build->recipe, path.text, workspace, err);
    if (!image_list_check_unchanged(build->recipe->images, index,
                                    decoded ? &workspace->file_version : NULL, err))
        return false;
    if (!decoded) {
        if (err->kind != ERROR_INPUT)
            return fail_within(err, "%s", path.text);
        bytes = (Bytes){err->message, strlen(err->message) + 1};
    }
    entry->offset = atomic_fetch_add(&build->end, round_up((int64_t)bytes.size, PIXEL_ALIGNMENT));
    return write_at(build->descriptor, bytes, entry->offset, err);
}

static void *add_images(void *argument)
{
    Build *build = argument;
    Workspace workspace;
    Error error;
    bool well = workspace_init(&workspace, &error);
    while (well && !atomic_load(&build->failed)) {
        int64_t index = atomic_fetch_add(&build->next_image, 1);
        if (index >= build->recipe->images->count)
            break;
        well = add_image(build, index, &workspace, &error);
    }
    if (!well && !atomic_exchange(&build->failed, true))
        *build->err = error;
    workspace_release(&workspace);
    return NULL;
}

bool image_cache_write(int descriptor, const CacheRecipe *recipe, uint64_t key, Error *err)
{
    size_t table_bytes = recipe->images->count * sizeof(CacheEntry);
    Build build = {.recipe = recipe,
                   .descriptor = descriptor,
                   .entries = calloc(1, table_bytes),
                   .end = (int64_t)(sizeof(CacheHeader) + table_bytes),
                   .err = err};
    if (!build.entries)
        return fail_memory(err, "no memory for its table");
    parallel_for(system_cores(), add_images, &build);
    bool written =
        !atomic_load(&build.failed) &&
        write_at(descriptor, (Bytes){build.entries, table_bytes}, sizeof(CacheHeader), err);
    CacheHeader header = {key, XXH3_64bits(build.entries, table_bytes), atomic_load(&build.end)};
    free(build.entries);
    if (written && ftruncate(descriptor, header.file_bytes) != 0)
        return fail_writing(err);
    return written && write_at(descriptor, (Bytes){&header, sizeof header}, 0, err);
}
