/* How a download is going, on standard error: a line for each large file, and a bar on a terminal.
 */
#pragma once

#include "base/hub/download.h"

DownloadObserver download_show;
