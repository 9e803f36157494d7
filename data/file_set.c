#include "data/file_set.h"

#include <stdlib.h>

static int compare_ids(const void *first, const void *second)
{
    const FileId *a = first;
    const FileId *b = second;
    if (a->device != b->device)
        return a->device < b->device ? -1 : 1;
    return (a->inode > b->inode) - (a->inode < b->inode);
}

void file_set_add(FileSet *set, FileId id)
{
    ARENA_APPEND(set->arena, set->ids, set->count, id);
    set->is_sorted = false;
}

bool file_set_has(FileSet *set, FileId id)
{
    if (set->count == 0)
        return false;
    if (!set->is_sorted)
        qsort(set->ids, set->count, sizeof id, compare_ids);
    set->is_sorted = true;
    return bsearch(&id, set->ids, set->count, sizeof id, compare_ids) != NULL;
}
