#include "base/os/parallel_for.h"

#include "base/common.h"

#include <pthread.h>

enum { MOST_HELPERS = 256 };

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
