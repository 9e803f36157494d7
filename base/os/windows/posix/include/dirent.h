#pragma once

typedef struct Directory DIR;

struct dirent {
    mode_t d_type; /* S_IFDIR or S_IFREG; 0 for what may be a link */
    char d_name[3 * FILENAME_MAX];
};

DIR *opendir(const char *path);
struct dirent *readdir(DIR *folder);
int closedir(DIR *folder);
int scandir(const char *path, struct dirent ***entries, int (*admits)(const struct dirent *),
            int (*compare)(const struct dirent **, const struct dirent **));
int alphasort(const struct dirent **a, const struct dirent **b);
