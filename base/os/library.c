#include "base/os/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static bool resolve(const Library *library, Error *err)
{
    void *handle = dlopen(library->file, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return fail(err, "cannot load %s: %s", library->file, dlerror());
    for (int i = 0; i < library->symbol_count; i++) {
        const Symbol *symbol = &library->symbols[i];
        void *function = dlsym(handle, symbol->name);
        if (!function)
            return fail(err, "%s is too old: it lacks %s", library->file, symbol->name);
        memcpy(symbol->pointer, &function, sizeof function);
    }
    return true;
}

bool library_load(Library *library, Error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (!library->loaded)
        library->loaded =
            resolve(library, err) && (!library->check_version || library->check_version(err));
    bool loaded = library->loaded;
    pthread_mutex_unlock(&lock);
    if (!loaded)
        error_append(err, "%s", library->remedy);
    return loaded;
}

ShortText library_version(size_t code)
{
    return short_text("%zu.%zu.%zu", code / 10000, code / 100 % 100, code % 100);
}
