#include "data/image/codec.h"

#include <libexif/exif-data.h>
#include <string.h>

/* By the tag's value. */
static const Orientation orientations[] = {
    [2] = {.left_to_right = true},
    [3] = {.left_to_right = true, .top_to_bottom = true},
    [4] = {.top_to_bottom = true},
    [5] = {.transposed = true},
    [6] = {.transposed = true, .left_to_right = true},
    [7] = {.transposed = true, .left_to_right = true, .top_to_bottom = true},
    [8] = {.transposed = true, .top_to_bottom = true},
};

static int64_t tag_value(ExifData *data)
{
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    ExifByteOrder order = exif_data_get_byte_order(data);
    if (entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= sizeof(ExifShort))
        return exif_get_short(entry->data, order);
    if (entry && entry->format == EXIF_FORMAT_LONG && entry->size >= sizeof(ExifLong))
        return exif_get_long(entry->data, order);
    return 0;
}

bool orientation_read(Orientation *orientation, ImageScratch *scratch, Bytes exif, Error *err)
{
    *orientation = (Orientation){0};
    if (exif.size == 0)
        return true;

    /* libexif wants the prefix, which a PNG lacks, and reads no more than a JPEG segment holds. */
    int64_t size = smaller((int64_t)(sizeof EXIF_PREFIX + exif.size), UINT16_MAX);
    if (!scratch_reserve(scratch, size, err))
        return false;
    memcpy(scratch->data, EXIF_PREFIX, sizeof EXIF_PREFIX);
    memcpy((char *)scratch->data + sizeof EXIF_PREFIX, exif.data, size - sizeof EXIF_PREFIX);

    ExifData *data = exif_data_new();
    if (!data)
        return fail_memory(err, "no memory to read EXIF data");
    exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
    exif_data_load_data(data, scratch->data, (unsigned)size);
    int64_t value = tag_value(data);
    exif_data_unref(data);
    if (value < COUNT_OF(orientations))
        *orientation = orientations[value];
    return true;
}
