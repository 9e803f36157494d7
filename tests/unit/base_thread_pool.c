#include "base/os/system.h"
#include "base/os/thread_pool.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>

#include <cmocka.h>

enum { MAX_PIECES = 200 };

typedef struct CountedLoop {
    ThreadPool *pool;
    int taken[MAX_PIECES]; /* not atomic: the pool must order these */
    int taker[MAX_PIECES];
    atomic_int done;
    int held_until; /* piece 0 lasts until so many others are done */
} CountedLoop;

static void take_pieces(void *context, int thread)
{
    CountedLoop *loop = context;
    for (int64_t piece; thread_pool_take(loop->pool, thread, &piece);) {
        double deadline = system_seconds() + 60;
        while (piece == 0 && loop->done < loop->held_until && system_seconds() < deadline)
            system_sleep(1e-4);
        loop->taken[piece]++;
        loop->taker[piece] = thread;
        loop->done++;
    }
}

static ThreadPool *pool_of(int threads)
{
    ThreadPool *pool;
    Error err;
    assert_true(thread_pool_new(&pool, threads, &err));
    return pool;
}

static void each_piece_is_taken_once(void **state)
{
    (void)state;
    static const int counts[] = {1, 2, 3, 16};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        ThreadPool *pool = pool_of(counts[i]);
        for (int round = 0; round < 10 * MAX_PIECES; round++) {
            int pieces = round % MAX_PIECES;
            CountedLoop loop = {.pool = pool};
            thread_pool_run(pool, pieces, take_pieces, &loop);
            for (int piece = 0; piece < MAX_PIECES; piece++)
                assert_int_equal(loop.taken[piece], piece < pieces);
        }
        thread_pool_free(pool);
    }
}

/* The pauses let the other thread fall asleep. */
static void a_thread_that_is_held_up_loses_its_pieces(void **state)
{
    (void)state;
    enum { PIECES = 20 };
    ThreadPool *pool = pool_of(2);
    for (int round = 0; round < 3; round++) {
        system_sleep(0.02);
        CountedLoop loop = {.pool = pool, .held_until = PIECES - 1};
        thread_pool_run(pool, PIECES, take_pieces, &loop);
        for (int piece = 1; piece < PIECES; piece++)
            assert_int_equal(loop.taker[piece], 1);
    }
    system_sleep(0.02);
    thread_pool_free(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_piece_is_taken_once),
        cmocka_unit_test(a_thread_that_is_held_up_loses_its_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
