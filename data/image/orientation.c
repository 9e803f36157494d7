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

static bool read_exif(int64_t *value, ImageScratch *scratch, Bytes exif, Error *err)
{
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
    *value = tag_value(data);
    exif_data_unref(data);
    return true;
}

bool orientation_read(Orientation *orientation, ImageScratch *scratch, const ImageHeader *header,
                      Error *err)
{
    int64_t value = header->orientation;
    if (header->exif.size && !read_exif(&value, scratch, header->exif, err))
        return false;
    *orientation = orientations[value < COUNT_OF(orientations) ? value : 0];
    return true;
}
