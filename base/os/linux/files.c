#include "base/os/files.h"

int path_root_length(const char *path)
{
    return *path == '/';
}
