/* Additions to stdio. */
#include "base/memory.h"
#include "base/os/windows/win32.h"

#include <stdarg.h>

/* vfprintf calls this. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int __mingw_vfprintf(FILE *file, const char *format, va_list arguments)
{
    char *text;
    int length = __mingw_vasprintf(&text, format, arguments);
    if (length < 0)
        memory_exhausted();
    bool written = fwrite(text, 1, length, file) == (size_t)length;
    free(text);
    return written ? length : -1;
}

int posix_fprintf(FILE *file, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vfprintf(file, format, arguments);
    va_end(arguments);
    return length;
}

int dprintf(int descriptor, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = __mingw_vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        memory_exhausted();
    int written = write(descriptor, text, length);
    free(text);
    return written;
}

ssize_t getline(char **line, size_t *room, FILE *file)
{
    size_t length = 0;
    for (int letter = 0; letter != '\n' && (letter = getc(file)) != EOF;) {
        if (length + 2 > *room) {
            *room = 2 * length + 128;
            *line = realloc(*line, *room);
        }
        if (!*line)
            memory_exhausted();
        (*line)[length++] = (char)letter;
        (*line)[length] = '\0';
    }
    return length ? (ssize_t)length : -1;
}

/* A temporary file, which is read back as it is closed. */
typedef struct MemoryStream {
    FILE *file;
    char **text;
    size_t *size;
    struct MemoryStream *next;
} MemoryStream;

static MemoryStream *memory_streams;
static SRWLOCK lock = SRWLOCK_INIT;

FILE *open_memstream(char **text, size_t *size)
{
    *text = NULL;
    *size = 0;
    int descriptor = temporary_file_open();
    FILE *file = descriptor < 0 ? NULL : fdopen(descriptor, "w+b");
    if (!file)
        return NULL;
    MemoryStream *stream = MEMORY_NEW(MemoryStream);
    AcquireSRWLockExclusive(&lock);
    *stream = (MemoryStream){file, text, size, memory_streams};
    memory_streams = stream;
    ReleaseSRWLockExclusive(&lock);
    return file;
}

static MemoryStream *take_memory_stream(const FILE *file)
{
    AcquireSRWLockExclusive(&lock);
    MemoryStream **link = &memory_streams;
    while (*link && (*link)->file != file)
        link = &(*link)->next;
    MemoryStream *stream = *link;
    if (stream)
        *link = stream->next;
    ReleaseSRWLockExclusive(&lock);
    return stream;
}

static bool read_back(const MemoryStream *stream)
{
    int64_t size = ftello(stream->file);
    if (size < 0 || fseeko(stream->file, 0, SEEK_SET) != 0)
        size = -1;
    *stream->text = memory_require(larger(size, 0) + 1);
    *stream->size = fread(*stream->text, 1, larger(size, 0), stream->file);
    (*stream->text)[*stream->size] = '\0';
    return (int64_t)*stream->size == size;
}

int posix_fclose(FILE *file)
{
    MemoryStream *stream = take_memory_stream(file);
    bool is_whole = !stream || read_back(stream);
    free(stream);
    return (fclose)(file) == 0 && is_whole ? 0 : EOF;
}
