#include "base/os/parallel_for.h"

#include <string.h>

enum { MOST_HELPERS = 256 };

bool thread_start(pthread_t *thread, void *(*work)(void *argument), void *argument, Error *err)
{
    pthread_t detached;
    int cause = pthread_create(thread ? thread : &detached, NULL, work, argument);
    if (!cause && !thread)
        pthread_detach(detached);
    return !cause || fail(err, "cannot start a thread: %s", strerror(cause));
}

void parallel_for(int threads, void *(*work)(void *job), void *job)
{
    pthread_t helpers[MOST_HELPERS];
    int64_t wanted = smaller(threads - 1, MOST_HELPERS);
    int started = 0;
    while (started < wanted && pthread_create(&helpers[started], NULL, work, job) == 0)
        started++;
    work(job);
    for (int i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);
}
