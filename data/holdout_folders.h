/* Holding out whole subfolders of the classes, whose images are alike: a patient's, a video's. */
#pragma once

#include "data/holdout.h"

typedef struct FolderSplit {
    int depth;        /* of the folders, where 1 is directly in a class */
    bool joins_names; /* folders of one name in several classes are one */
    int64_t folders;
    int64_t held_folders;
    int64_t held_loose; /* images that lie in no subfolder */
    int64_t held_classes;
    int64_t held; /* images; 0 if no depth has enough folders */
} FolderSplit;

/* Marks the images of the outermost folders that come near the percentage. Training keeps some of
 * every class. */
bool holdout_folders(bool *is_held, FolderSplit *split, const Holdout *holdout, Error *err);
