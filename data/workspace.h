/* What one thread needs to prepare samples. A zeroed one is ready. */
#pragma once

#include "data/data_files.h"
#include "data/image/image.h"

typedef struct Workspace {
    ImageWorkspace images;
    ImageScratch file;
    FileVersion file_version; /* once all of that file had been read */
    ImageScratch pixels;
} Workspace;

void workspace_release(Workspace *workspace);

/* Lends an image file's contents until the next call. It reads rather than maps,
 * since unmapping stalls the process's other threads. ERROR_INPUT is for a fault of the file
 * itself, and not of the moment, such as a failing disk. The caller names the file. */
bool workspace_read(Bytes *contents, Workspace *workspace, const char *path, Error *err);
