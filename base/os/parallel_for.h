/* Threads that take pieces of one job until none is left. */
#pragma once

/* Calls `work` on up to `threads` threads, of which the caller's is one, and waits for them. One
 * that cannot start leaves its part to the others. */
void parallel_for(int threads, void *(*work)(void *job), void *job);
