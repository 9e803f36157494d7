/* What one thread needs to prepare samples. Its buffers grow to fit and are then reused. */
#pragma once

#include "data/data_files.h"
#include "data/image/image.h"
#include "data/image/scratch.h"

typedef struct Workspace {
    ImageWorkspace *images;
    ImageScratch file;
    FileVersion file_version; /* once all of that file had been read */
    ImageScratch pixels;
} Workspace;

/* The workspace may be released even if this fails. */
bool workspace_init(Workspace *workspace, Error *err);
void workspace_release(Workspace *workspace);

/* Lends an image file's contents until the next call, and measures it. It reads rather than maps,
 * since unmapping stalls the process's other threads. ERROR_INPUT is for a fault of the file
 * itself, and not of the moment, such as a failing disk. The caller names the file. */
bool workspace_read(Bytes *contents, ImageSize *size, Workspace *workspace, const char *path,
                    Error *err);
