/* Choosing a validation set from a training set, with each class in proportion. */
#pragma once

#include "data/sources/source.h"

typedef struct Holdout {
    const Samples *samples;
    int64_t classes; /* labels are below this */
    double percent;
    uint64_t seed;
    int folds, fold; /* without folds, both are 0 */
} Holdout;

/* Fills `order` with every sample's index: first those kept, then the `*held` that are held out,
 * both rising. Subfolders go whole where they can. Otherwise a class gives its share, rounded up or
 * down, but never its last sample; samples without a target are all kept. Samples with equal `keys`
 * are then brought to one side. Notes what was done. */
bool holdout_choose(int32_t *order, int64_t *held, const Holdout *holdout,
                    const DataRequest *request, Error *err);

/* Whole subfolders of the classes are held out, since their images are alike: a patient's, say. */
typedef struct FolderSplit {
    int depth;        /* of the folders, where 1 is directly in a class */
    bool joins_names; /* folders of one name in several classes are one */
    int64_t folders;
    int64_t held_folders;
    int64_t held_loose; /* images that lie in no subfolder */
    int64_t held_classes;
    int64_t held; /* images; 0 if no depth has enough folders */
} FolderSplit;

/* Finds the outermost folders that come near the percentage, and marks their images. Training keeps
 * some of every class. If it finds any, all such folders become `groups`, which has room. */
bool holdout_folders(bool *is_held, Groups *groups, FolderSplit *split, const Holdout *holdout,
                     Error *err);

/* Marks the fold, or else the percentage, of whole groups with each class in proportion. */
bool holdout_groups(bool *is_held, Groups groups, const Holdout *holdout, Error *err);

/* Mends a split of `groups`, so that samples with equal keys are on one side. */
bool holdout_join_copies(bool *is_held, Groups groups, const uint64_t *keys, const Holdout *holdout,
                         Error *err);
