#include "base/hub/download.h"

#include "base/os/extensions.h"
#include "base/os/files.h"

#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <string.h>
#include <unistd.h>

/* A transfer that is cut goes on for as long as it gains ground. */
enum { MAX_FRUITLESS_ATTEMPTS = 3 };

static DownloadObserver *download_observer;

typedef struct Transfer {
    const Download *download;
    const char *partial;
    int descriptor;
    int64_t done;
    bool has_body;   /* this attempt has written */
    int write_errno; /* 0 unless writing failed */
    bool is_too_long;
} Transfer;

void hub_observe_downloads(DownloadObserver *observer)
{
    download_observer = observer;
}

static void observe(DownloadStage stage, const Download *download, int64_t done)
{
    if (download_observer)
        download_observer(stage, download, done);
}

static bool restart(Transfer *transfer)
{
    transfer->done = 0;
    transfer->is_too_long = false;
    return ftruncate(transfer->descriptor, 0) == 0;
}

static bool append(Transfer *transfer, const char *bytes, size_t size)
{
    while (size) {
        ssize_t written = write(transfer->descriptor, bytes, size);
        if (written < 0)
            return false;
        transfer->done += written;
        bytes += written;
        size -= written;
    }
    return true;
}

static bool on_bytes(const void *bytes, size_t size, bool is_whole, void *context)
{
    Transfer *transfer = context;
    bool must_restart = is_whole && !transfer->has_body;
    transfer->has_body = true;
    if ((must_restart && !restart(transfer)) || !append(transfer, bytes, size)) {
        transfer->write_errno = errno;
        return false;
    }
    int64_t expected = transfer->download->size;
    transfer->is_too_long = expected >= 0 && transfer->done > expected;
    observe(DOWNLOAD_GOES_ON, transfer->download, transfer->done);
    return !transfer->is_too_long;
}

static bool fail_to_write(const char *path, int cause, Error *err)
{
    return fail(err,
                "cannot write %s: %s; set HF_HOME to a folder that has room and may be written, "
                "or HF_HUB_OFFLINE=1 to make do with what is there",
                path, strerror(cause));
}

static bool receive(Transfer *transfer, HubClient *client, Error *err)
{
    const Download *download = transfer->download;
    int64_t furthest = transfer->done;
    for (int fruitless = 0; download->size < 0 || transfer->done < download->size;) {
        transfer->has_body = false;
        bool is_received =
            hub_get(client, download->url_path, transfer->done, (HubSink){on_bytes, transfer}, err);
        if (transfer->write_errno)
            return fail_to_write(transfer->partial, transfer->write_errno, err);
        if (transfer->is_too_long || (is_received && download->size < 0))
            break;
        if (is_received)
            error_set(err, ERROR_RUN, "the server sends too little");
        fruitless = transfer->done > furthest ? 0 : fruitless + 1;
        furthest = larger(furthest, transfer->done);
        if (fruitless == MAX_FRUITLESS_ATTEMPTS) {
            error_prefix(err, "the download stopped after %s", bytes_text(transfer->done).text);
            return fail_remedy(err, "run the command again, and it goes on from there");
        }
    }
    return true;
}

static bool check_hash(bool *matches, const Transfer *transfer, Error *err)
{
    ScopedFile file = {0};
    if (!file_map(&file, transfer->partial, err))
        return false;
    const char *expected = transfer->download->hash;
    size_t size = strlen(expected) / 2;
    uint8_t digest[SHA256_DIGEST_SIZE];
    if (size == SHA256_DIGEST_SIZE) {
        struct sha256_ctx hash;
        sha256_init(&hash);
        sha256_update(&hash, file.size, file.bytes);
        sha256_digest(&hash, size, digest);
    } else {
        ShortText header = short_text("blob %zu", file.size);
        struct sha1_ctx hash;
        sha1_init(&hash);
        sha1_update(&hash, strlen(header.text) + 1, (const uint8_t *)header.text);
        sha1_update(&hash, file.size, file.bytes);
        sha1_digest(&hash, size, digest);
    }
    char found[2 * SHA256_DIGEST_SIZE];
    base16_encode_update(found, size, digest);
    *matches = memcmp(found, expected, 2 * size) == 0;
    return true;
}

static bool complete(Transfer *transfer, HubClient *client, Error *err)
{
    bool was_begun = transfer->done > 0;
    bool matches;
    if (!receive(transfer, client, err) || !check_hash(&matches, transfer, err))
        return false;
    /* What an earlier process left may be at fault. */
    if (!matches && was_begun && restart(transfer))
        return complete(transfer, client, err);
    if (!matches) {
        unlink(transfer->partial);
        return fail(err, "what came does not have the hash that the hub gives, and was removed; "
                         "try again, and check any proxy or HF_ENDPOINT");
    }
    if (fsync(transfer->descriptor) != 0 ||
        rename(transfer->partial, transfer->download->blob) != 0)
        return fail_to_write(transfer->download->blob, errno, err);
    return true;
}

static bool download_locked(HubClient *client, const Download *download, Error *err)
{
    if (access(download->blob, F_OK) == 0)
        return true;
    ScratchArena arena = {0};
    Transfer transfer = {download,
                         .partial = arena_format(&arena, "%s.incomplete", download->blob)};
    transfer.descriptor =
        open(transfer.partial, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (transfer.descriptor < 0)
        return fail_to_write(transfer.partial, errno, err);
    /* Without a size, nothing tells whether there is more to ask for. */
    if (download->size < 0)
        restart(&transfer);
    transfer.done = lseek(transfer.descriptor, 0, SEEK_END);
    observe(DOWNLOAD_BEGINS, download, transfer.done);
    bool is_complete = complete(&transfer, client, err);
    observe(DOWNLOAD_ENDS, download, transfer.done);
    close(transfer.descriptor);
    return is_complete;
}

bool hub_download(HubClient *client, const Download *download, Error *err)
{
    int lock = open(download->lock, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (lock < 0)
        return fail_to_write(download->lock, errno, err);
    /* On a file system without locks, the hash still keeps a garbled file out. */
    if (!file_lock(lock, false) && errno == EWOULDBLOCK) {
        observe(DOWNLOAD_WAITS, download, 0);
        file_lock(lock, true);
    }
    bool is_done = download_locked(client, download, err);
    close(lock);
    return is_done;
}
