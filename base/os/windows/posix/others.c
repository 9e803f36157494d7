/* What is about neither files nor libraries. */
#include "base/os/extensions.h"
#include "base/os/windows/win32.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/utsname.h>

char *stpcpy(char *to, const char *from)
{
    size_t length = strlen(from);
    return (char *)memcpy(to, from, length + 1) + length;
}

typedef int Comparison(const void *first, const void *second);

static int compare_plainly(const void *first, const void *second, void *compare)
{
    return (*(Comparison **)compare)(first, second);
}

/* Equal items stay in order, as with glibc's. */
void qsort(void *items, size_t count, size_t size, Comparison *compare)
{
    sort_with(items, count, size, compare_plainly, &compare);
}

/* The C library's lets every DLL clean up, which may wait for a GPU that hangs. */
void _exit(int status)
{
    for (;;)
        TerminateProcess(GetCurrentProcess(), status);
}

int gethostname(char *name, int room)
{
    DWORD size = (DWORD)room;
    return GetComputerNameExA(ComputerNameDnsHostname, name, &size) ? 0 : win32_fail();
}

int uname(struct utsname *system)
{
    *system = (struct utsname){"Windows", .machine = "x86_64"};
    OSVERSIONINFOA version = {.dwOSVersionInfoSize = sizeof version};
    GetVersionExA(&version);
    const char *(*wine)(void) = dlsym(dlopen("ntdll.dll", RTLD_NOLOAD), "wine_get_version");
    snprintf(system->release, sizeof system->release, "%lu.%lu.%lu%s%s", version.dwMajorVersion,
             version.dwMinorVersion, version.dwBuildNumber, wine ? " under Wine " : "",
             wine ? wine() : "");
    return 0;
}
