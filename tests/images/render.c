/* Serves data/image/image.h to the tests, with one workspace for all requests. A request is a line
 * and then BYTES bytes, which are a file or raw pixels:
 *
 *     measure BYTES
 *     render BYTES OUTPUT FRAMING
 *     resample BYTES OUTPUT FRAMING SOURCE_HEIGHT SOURCE_WIDTH
 *
 *     OUTPUT:  BITS HEIGHT WIDTH CHANNELS
 *     FRAMING: BICUBIC TOP LEFT HEIGHT WIDTH FIRST_ROW ROWS FIRST_COLUMN COLUMNS
 *
 * The answer is a line: "refused MESSAGE", "failed MESSAGE", "ok HEIGHT WIDTH" for measure, or else
 * "ok" and then the pixels. */
#include "data/image/image.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static double next_real(char **words)
{
    return strtod(*words, words);
}

static int64_t next_integer(char **words)
{
    return strtoll(*words, words, 10);
}

static Shape next_shape(char **words)
{
    Shape shape = {.type = next_integer(words) == 16 ? TYPE_U16 : TYPE_U8, .rank = 3};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = next_integer(words);
    return shape;
}

static ResizeGeometry next_geometry(char **words)
{
    ResizeGeometry geometry;
    geometry.interpolation = next_integer(words) ? INTERPOLATION_BICUBIC : INTERPOLATION_BILINEAR;
    geometry.top = next_real(words);
    geometry.left = next_real(words);
    geometry.height = next_real(words);
    geometry.width = next_real(words);
    geometry.rows.first = next_integer(words);
    geometry.rows.count = next_integer(words);
    geometry.columns.first = next_integer(words);
    geometry.columns.count = next_integer(words);
    return geometry;
}

static bool answer_size(ImageWorkspace *workspace, Bytes file, Error *err)
{
    ImageSize size;
    if (!image_measure(&size, workspace, file, err))
        return false;
    printf("ok %" PRId64 " %" PRId64 "\n", size.height, size.width);
    return true;
}

static bool answer_pixels(ImageWorkspace *workspace, bool raw, char *words, Bytes input, Error *err)
{
    Shape shape = next_shape(&words);
    ResizeGeometry geometry = next_geometry(&words);
    ImageSize size;
    size.height = next_integer(&words);
    size.width = next_integer(&words);
    void *pixels = malloc(shape_bytes(shape));
    if (!pixels)
        return fail_memory(err, "no memory for the output");
    /* So that a pixel left unwritten shows. */
    memset(pixels, 0xa5, shape_bytes(shape));

    bool ok = raw ? image_resample(pixels, shape, workspace, input.data, size, &geometry, err)
                  : image_render(pixels, shape, workspace, input, FULL_BIT_DEPTH, &geometry, err);
    if (ok) {
        puts("ok");
        fwrite(pixels, 1, shape_bytes(shape), stdout);
    }
    free(pixels);
    return ok;
}

static bool answer(ImageWorkspace *workspace, char *line, Error *err)
{
    char *words = line;
    const char *verb = strsep(&words, " ");
    if (!words)
        return fail(err, "the request has no size");
    size_t size = next_integer(&words);
    /* Of the exact size, so that a sanitizer sees a read past the end. */
    void *data = size ? malloc(size) : NULL;
    Bytes input = {data, size};
    bool ok;
    if (size && (!data || fread(data, 1, size, stdin) != size))
        ok = fail(err, "cannot read %zu bytes", size);
    else if (strcmp(verb, "measure") == 0)
        ok = answer_size(workspace, input, err);
    else
        ok = answer_pixels(workspace, strcmp(verb, "resample") == 0, words, input, err);
    free(data);
    return ok;
}

int main(void)
{
    ImageWorkspace *workspace = &(ImageWorkspace){0};
    if (!workspace)
        return EXIT_FAILURE;
    char line[512];
    while (fgets(line, sizeof line, stdin)) {
        Error err;
        if (!answer(workspace, line, &err))
            printf("%s %s\n", err.kind == ERROR_INPUT ? "refused" : "failed", err.message);
        fflush(stdout);
    }
    image_workspace_release(workspace);
    return EXIT_SUCCESS;
}
