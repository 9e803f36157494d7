/* For the tests of the data layer that need image files. */
#pragma once

#include "tests/unit/data_fixture.h"

#include <png.h>

#define FOLDER "format: image_folder\ntrain: train\nchannels: 1\n"

enum { WIDEN = UINT16_MAX / UINT8_MAX };

static inline void write_png(const char *name, int height, int width, int format,
                             const void *pixels)
{
    png_image image = {
        .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = format};
    assert_true(png_image_write_to_file(&image, new_path(name), 0, pixels, 0, NULL));
}

static inline void write_flat(const char *name, int grey)
{
    write_png(name, 2, 2, PNG_FORMAT_GRAY, (uint8_t[]){grey, grey, grey, grey});
}

/* The pixel at y, x is first + x + y * down. */
static inline void write_ramp(const char *name, int height, int width, int first, int down)
{
    uint8_t *pixels = arena_allocate(&arena, (size_t)height * width);
    for (int i = 0; i < height * width; i++)
        pixels[i] = first + i % width + i / width * down;
    write_png(name, height, width, PNG_FORMAT_GRAY, pixels);
}

static inline void write_text(const char *name, const char *text)
{
    write_file(name, (Bytes){text, strlen(text)}, TEXT(""));
}

static inline void cut_in_half(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(truncate(path, status.st_size / 2), 0);
}
