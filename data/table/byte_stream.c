#include "data/table/byte_stream.h"

#include "base/magic.h"
#include "base/memory.h"
#include "base/words.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

enum { BLOCK_BYTES = 1 << 16, MAGIC_BYTES = 16 };

/* zlib reads gzip, whose checksum libarchive does not check, and passes plain files through. */
struct ByteStream {
    int descriptor;
    gzFile gzip;
    struct archive *archive;
};

bool file_starts_with(const char *path, const char *magic)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    char first[MAGIC_BYTES];
    Bytes start = {first, larger(pread(descriptor, first, sizeof first, 0), 0)};
    close(descriptor);
    return bytes_start_with(start, magic);
}

static bool refuse_archive(struct archive *archive, Error *err)
{
    const char *cause = archive_error_string(archive);
    return refuse(err, "cannot unpack it (%s); fetch or compress it again",
                  cause ? cause : "it is damaged");
}

static bool start_archive(ByteStream *stream, bool is_zip, Error *err)
{
    archive_read_free(stream->archive);
    struct archive *archive = stream->archive = archive_read_new();
    if (!archive)
        memory_exhausted();
    if (is_zip) {
        archive_read_support_format_zip_seekable(archive);
    } else {
        archive_read_support_filter_zstd(archive);
        archive_read_support_filter_xz(archive);
        archive_read_support_filter_bzip2(archive);
        archive_read_support_format_raw(archive);
    }
    lseek(stream->descriptor, 0, SEEK_SET);
    if (archive_read_open_fd(archive, stream->descriptor, BLOCK_BYTES) != ARCHIVE_OK)
        return refuse_archive(archive, err);
    return true;
}

/* Moves to the next file, past folders and the hidden files that macOS adds. `*name` is NULL after
 * the last. */
static bool next_member(const char **name, struct archive *archive, Error *err)
{
    for (;;) {
        struct archive_entry *entry;
        int status = archive_read_next_header(archive, &entry);
        *name = NULL;
        if (status == ARCHIVE_EOF)
            return true;
        if (status < ARCHIVE_WARN)
            return refuse_archive(archive, err);
        /* A name that the C locale cannot spell is NULL. */
        *name = archive_entry_pathname(entry) ? archive_entry_pathname(entry) : "";
        if (archive_entry_filetype(entry) == AE_IFREG && path_name(*name)[0] != '.')
            return true;
    }
}

static bool check_one_member(struct archive *archive, Error *err)
{
    for (int64_t count = 0;; count++) {
        const char *name;
        if (!next_member(&name, archive, err))
            return false;
        if (!name)
            return count == 1 ||
                   refuse(err, "it is a zip archive of %s; unpack it, and name the table",
                          counted(count, "file").text);
        if (words_include("xl/workbook.xml xl/workbook.bin", name))
            return refuse(err, "it is an Excel workbook; save the sheet as CSV UTF-8");
        if (strcmp(name, "META-INF/manifest.xml") == 0)
            return refuse(err, "it is an OpenDocument file; save the sheet as CSV");
    }
}

static bool open_archive(ByteStream *stream, bool is_zip, Error *err)
{
    if (is_zip && !(start_archive(stream, true, err) && check_one_member(stream->archive, err)))
        return false;
    const char *name;
    return start_archive(stream, is_zip, err) && next_member(&name, stream->archive, err);
}

static bool is_compressed(Bytes start)
{
    bool is_bzip2 = bytes_start_with(start, "BZh") && bytes_hold_at(start, 4, MAGIC("1AY&SY"));
    bool is_zstd = bytes_start_with(start, "\x28\xB5\x2F\xFD") ||
                   bytes_hold_at(start, 1, MAGIC("\x2A\x4D\x18")); /* pzstd's skippable frame */
    return is_bzip2 || is_zstd || bytes_start_with(start, "\3757zXZ");
}

static bool open_stream(ByteStream *stream, const char *path, Error *err)
{
    /* Opening a pipe must not wait for its writer. */
    stream->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (stream->descriptor < 0 || fstat(stream->descriptor, &status) != 0)
        return refuse(err, "cannot read it: %s", strerror(errno));
    if (!S_ISREG(status.st_mode))
        return refuse(err, "it is not a regular file, and a table is read more than once");
    char first[MAGIC_BYTES];
    Bytes start = {first, larger(pread(stream->descriptor, first, sizeof first, 0), 0)};
    bool is_zip = bytes_start_with(start, "PK\3\4");
    if (is_zip || is_compressed(start))
        return open_archive(stream, is_zip, err);
    stream->gzip = gzdopen(stream->descriptor, "rb");
    if (!stream->gzip)
        memory_exhausted();
    return true;
}

bool byte_stream_open(ByteStream **stream, const char *path, Error *err)
{
    *stream = MEMORY_NEW(ByteStream);
    if (open_stream(*stream, path, err))
        return true;
    byte_stream_close(*stream);
    *stream = NULL;
    return false;
}

static bool read_gzip(size_t *size, gzFile gzip, void *buffer, size_t capacity, Error *err)
{
    *size = gzfread(buffer, 1, capacity, gzip);
    int status;
    gzerror(gzip, &status);
    if (status == Z_ERRNO)
        return refuse(err, "cannot read it: %s", strerror(errno));
    if (status != Z_OK)
        return refuse(err, "the gzip file is %s; fetch or compress it again",
                      status == Z_BUF_ERROR ? "cut off" : "damaged");
    return true;
}

bool byte_stream_read(size_t *size, ByteStream *stream, void *buffer, size_t capacity, Error *err)
{
    if (stream->gzip)
        return read_gzip(size, stream->gzip, buffer, capacity, err);
    for (*size = 0; *size < capacity;) {
        ssize_t got = archive_read_data(stream->archive, (char *)buffer + *size, capacity - *size);
        if (got < 0)
            return refuse_archive(stream->archive, err);
        if (got == 0)
            break;
        *size += got;
    }
    return true;
}

void byte_stream_close(ByteStream *stream)
{
    if (!stream)
        return;
    archive_read_free(stream->archive);
    if (stream->gzip)
        gzclose(stream->gzip);
    else if (stream->descriptor >= 0)
        close(stream->descriptor);
    free(stream);
}
