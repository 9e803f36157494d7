#include "base/os/system.h"

#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

/* The `index`th number of a control file; infinity where it is absent, "max" or -1. */
static double read_limit(const char *folder, const char *name, int index)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return INFINITY;
    char line[64] = "";
    char *cursor = fgets(line, sizeof line, file);
    fclose(file);
    double number = 0;
    for (int i = 0; cursor && i <= index; i++)
        number = strtod(cursor, &cursor);
    return number > 0 ? number : INFINITY;
}

/* Each limit has one name under cgroup version 2 and another under version 1. */
static double quota_in_cores(const char *folder)
{
    return fmin(read_limit(folder, "cpu.max", 0) / read_limit(folder, "cpu.max", 1),
                read_limit(folder, "cpu.cfs_quota_us", 0) /
                    read_limit(folder, "cpu.cfs_period_us", 0));
}

static double memory_limit(const char *folder)
{
    return fmin(read_limit(folder, "memory.max", 0),
                read_limit(folder, "memory.limit_in_bytes", 0));
}

/* The tightest limit among this process's cgroups and their ancestors. */
static double cgroup_limit(double (*limit_of)(const char *folder))
{
    static const char root[] = "/sys/fs/cgroup";
    double tightest = INFINITY;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return tightest;
    /* Lines are "id:controllers:/path", with no controllers under version 2. */
    for (char line[PATH_MAX / 2]; fgets(line, sizeof line, groups);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (!rest)
            continue;
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, strsep(&rest, "\n"));
        while (strlen(folder) >= strlen(root)) {
            tightest = fmin(tightest, limit_of(folder));
            *strrchr(folder, '/') = '\0';
        }
    }
    fclose(groups);
    return tightest;
}

CoreSet system_affinity(void)
{
    CoreSet cores;
    if (sched_getaffinity(0, sizeof cores, (cpu_set_t *)&cores) != 0)
        memset(&cores, 0xff, sizeof cores);
    return cores;
}

int system_cores(void)
{
    cpu_set_t allowed;
    double cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : (double)sysconf(_SC_NPROCESSORS_ONLN);
    return (int)fmax(1, fmin(cores, floor(cgroup_limit(quota_in_cores))));
}

int64_t system_memory_bytes(void)
{
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        bytes = fmin(bytes, (double)limit.rlim_cur);
    return (int64_t)fmin(bytes, cgroup_limit(memory_limit));
}

int64_t system_held_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    int64_t kibibytes = 0;
    for (char line[256]; fgets(line, sizeof line, status);) {
        char *value = line;
        const char *name = strsep(&value, ":");
        if (value && (strcmp(name, "RssAnon") == 0 || strcmp(name, "RssShmem") == 0))
            kibibytes += strtoll(value, NULL, 10);
    }
    fclose(status);
    return kibibytes * 1024;
}

double system_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void system_sleep(double seconds)
{
    struct timespec pause = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};
    nanosleep(&pause, NULL);
}
