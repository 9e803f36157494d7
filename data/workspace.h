/* What one thread needs to prepare samples. Its buffers grow to fit and are then reused. */
#pragma once

#include "data/image/image.h"

typedef struct Buffer {
    void *bytes;
    int64_t capacity;
} Buffer;

/* The contents are lost when it grows. */
bool buffer_reserve(Buffer *buffer, int64_t bytes, Error *err);

typedef struct Workspace {
    ImageWorkspace *images;
    Buffer file;
    Buffer pixels;
} Workspace;

/* The workspace may be released even if this fails. */
bool workspace_init(Workspace *workspace, Error *err);
void workspace_release(Workspace *workspace);

/* Lends the file's contents until the next call. It reads rather than maps, since unmapping stalls
 * the process's other threads. ERROR_INPUT is for a fault of the file itself, and not of the
 * moment, such as a failing disk. The caller names the file. */
bool workspace_read(Bytes *contents, Workspace *workspace, const char *path, Error *err);
