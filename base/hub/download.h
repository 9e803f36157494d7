/* Brings one file of the hub into the cache, whole or not at all. */
#pragma once

#include "base/hub/http.h"

typedef struct Download {
    const char *name; /* for people */
    const char *url_path;
    const char *hash; /* git's SHA-1 of a small file, or the SHA-256 of a large one */
    int64_t size;     /* -1 if it is not known */
    const char *blob; /* where it goes */
    const char *lock;
} Download;

/* Waits for any other process that is at it, and goes on from where an earlier one stopped. */
bool hub_download(HubClient *client, const Download *download, Error *err);

typedef enum DownloadStage {
    DOWNLOAD_WAITS,
    DOWNLOAD_BEGINS,
    DOWNLOAD_GOES_ON,
    DOWNLOAD_ENDS
} DownloadStage;

/* Who hears of this process's downloads. `done` is in bytes. */
typedef void DownloadObserver(DownloadStage stage, const Download *download, int64_t done);
void hub_observe_downloads(DownloadObserver *observer);
