#include "data/workspace.h"

#include "base/os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_FILE_BYTES = INT32_MAX };

void workspace_release(Workspace *workspace)
{
    image_workspace_release(&workspace->images);
    free(workspace->file.data);
    free(workspace->pixels.data);
}

static bool fail_reading(Error *err)
{
    error_set(err, errno_is_transient(errno) ? ERROR_RUN : ERROR_INPUT, "cannot read it: %s",
              strerror(errno));
    return false;
}

static bool read_descriptor(Bytes *contents, Workspace *workspace, int descriptor, Error *err)
{
    ImageScratch *buffer = &workspace->file;
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return fail_reading(err);
    if (!S_ISREG(status.st_mode))
        return refuse(err, "it is a folder, a pipe or a device, not a file");
    if (status.st_size > MAX_FILE_BYTES)
        return refuse(err, "its %s are past the limit of 2 GiB for an image file",
                      bytes_text(status.st_size).text);
    if (!scratch_reserve(buffer, larger(status.st_size, 1), err))
        return false;
    int64_t done = 0;
    for (ssize_t got = 1; got > 0 && done < status.st_size; done += got) {
        got = file_read(descriptor, (char *)buffer->data + done, status.st_size - done);
        if (got < 0)
            return fail_reading(err);
    }
    if (fstat(descriptor, &status) != 0)
        return fail_reading(err);
    workspace->file_version = file_version(&status);
    *contents = (Bytes){buffer->data, done};
    return true;
}

bool workspace_read(Bytes *contents, Workspace *workspace, const char *path, Error *err)
{
    /* Without O_NONBLOCK, opening a pipe waits for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail_reading(err);
    bool done = read_descriptor(contents, workspace, descriptor, err);
    close(descriptor);
    return done;
}
