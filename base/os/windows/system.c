#include "base/os/system.h"

#include "base/os/windows/win32.h"

#include <math.h>
#include <psapi.h>

/* Of one processor group, which has at most 64. */
CoreSet system_affinity(void)
{
    DWORD_PTR own = 0;
    DWORD_PTR all;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
    return (CoreSet){{own ? own : UINT64_MAX}};
}

int system_cores(void)
{
    CoreSet cores = system_affinity();
    return (int)smaller(core_set_count(&cores), GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

int64_t system_memory_bytes(void)
{
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    GlobalMemoryStatusEx(&memory);
    return (int64_t)memory.ullTotalPhys;
}

/* The first counts files' pages too, and the second memory that was never touched. */
int64_t system_held_bytes(void)
{
    PROCESS_MEMORY_COUNTERS used = {0};
    GetProcessMemoryInfo(GetCurrentProcess(), &used, sizeof used);
    return smaller((int64_t)used.WorkingSetSize, (int64_t)used.PagefileUsage);
}

double system_seconds(void)
{
    LARGE_INTEGER ticks;
    LARGE_INTEGER rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* Sleep() lasts 16 ms or more, which is several steps of a GPU. */
void system_sleep(double seconds)
{
    enum { HIGH_RESOLUTION = 2 }; /* CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, which mingw 10 lacks */
    HANDLE timer = CreateWaitableTimerExW(NULL, NULL, HIGH_RESOLUTION, TIMER_ALL_ACCESS);
    LARGE_INTEGER from_now = {.QuadPart = -llround(seconds * 1e7)};
    if (SetWaitableTimer(timer, &from_now, 0, NULL, NULL, FALSE))
        WaitForSingleObject(timer, INFINITE);
    CloseHandle(timer);
}
