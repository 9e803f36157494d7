#include "cli/show/download.h"

#include "base/os/system.h"
#include "cli/show/output.h"
#include "cli/show/progress.h"

enum { QUIET_BYTES = 1 << 20 };

static const double bar_seconds = 0.2;

void download_show(DownloadStage stage, const Download *download, int64_t done)
{
    static Progress progress;
    static double began_at;
    static int64_t first;
    if (download->size < QUIET_BYTES)
        return;
    double now = system_seconds();
    if (stage == DOWNLOAD_WAITS) {
        progress_say(&progress, "waiting for another process to download %s", download->name);
    } else if (stage == DOWNLOAD_BEGINS) {
        progress = (Progress){.is_terminal = progress_has_terminal()};
        began_at = now;
        first = done;
        progress_say(&progress, "downloading %s (%s)", download->name,
                     bytes_text(download->size).text);
    } else if (stage == DOWNLOAD_ENDS) {
        progress_clear(&progress);
    } else if (progress.is_terminal && now - progress.shown_at >= bar_seconds) {
        progress.shown_at = now;
        double rate = fmax((double)(done - first) / fmax(now - began_at, 1e-3), 1);
        ShortText text =
            short_text("%s  %s/s  %s left", bytes_text(done).text, bytes_text((int64_t)rate).text,
                       clock_text((double)larger(download->size - done, 0) / rate).text);
        progress_draw_bar(&progress, (double)done / (double)download->size, text.text);
    }
}
