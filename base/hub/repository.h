/* One revision of a model on the Hugging Face Hub, as a folder in the cache that huggingface_hub
 * uses too. Only the files that are asked for are fetched. For one thread. */
#pragma once

#include "base/hub/http.h"
#include "base/hub/reference.h"

typedef struct HubRepository {
    Arena arena;
    const char *text; /* the reference, as it was given */
    HubReference reference;
    const char *folder, *locks; /* in the cache */
    const char *commit;         /* NULL until the hub or the cache has told it */
    HubClient *client;          /* NULL until a request is needed */
    bool is_served;             /* the hub has shown that it has this commit */
    bool is_offline;            /* only the cache is used, for this reason: */
    Error obstacle;
} HubRepository;

/* The repository must start zeroed. A branch stays at one commit for as long as the process lives.
 */
bool hub_open(HubRepository *repository, const char *reference, Error *err);
void hub_close(HubRepository *repository);
#define ScopedRepository __attribute__((cleanup(hub_close))) HubRepository

/* Puts the file into the snapshot if it can be had. Without the hub, a file that is not cached
 * counts as absent. So fetch a required file last, and its presence will show that the rest are
 * settled. */
bool hub_fetch(bool *is_present, HubRepository *repository, const char *name, Error *err);
/* The same for each of some space-separated names. */
bool hub_fetch_optional(HubRepository *repository, const char *names, Error *err);

/* The folder of the files, once one of them is present. */
const char *hub_snapshot(Arena *arena, const HubRepository *repository);

/* Notes the revision's commit in the cache, once its snapshot is fit for use offline. */
void hub_remember(HubRepository *repository);

/* Says that a required file is absent, and why. */
void hub_explain_absence(Error *err, const HubRepository *repository, const char *what);
