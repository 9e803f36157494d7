/* Runs a grid: one block at a time, and in it one warp at a time, as far as the next barrier.
 *
 * Warps that took turns would hide a write that overtakes another warp's read. Blocks, warps and
 * lanes all go in seeded orders. A thread keeps a fiber only while it waits, so a kernel that never
 * synchronises is a plain loop. */
#include "tests/simulator/driver/driver.h"
#include "tests/simulator/driver/fiber.h"
#include "tests/simulator/driver/kernel.h"

#include <signal.h>
#include <string.h>

enum { WARP = 32, MAX_WARPS = 32, MAX_THREADS = WARP * MAX_WARPS };

typedef struct Thread {
    uint3 index;
    Fiber *fiber; /* while it waits */
    const char *site;
    unsigned mask, source;
    uint64_t offered, received;
} Thread;

/* Sets of lanes. Those in none have returned. */
typedef struct Warp {
    uint32_t ready, shuffling, at_barrier;
} Warp;

/* Visits each of 0 to count - 1 once, by a step that shares no factor with count. */
typedef struct Tour {
    uint64_t at, step, count;
} Tour;

SimPlace sim_place;

static struct {
    const SimKernel *kernel;
    const void *arguments;
    pthread_t owner;
    uint64_t random;

    Tour blocks;
    uint64_t blocks_left;
    int thread_count, warp_count;
    int warp_order[MAX_WARPS];
    int turn; /* in warp_order */
    unsigned lane, lane_step;
    Warp warps[MAX_WARPS];
    Thread threads[MAX_THREADS];
    int running;
} grid;

static Fiber home, *current_fiber, *spare_fibers[MAX_THREADS];
static int spare_count;

static void report_place(void)
{
    sim_report("in block (%u, %u, %u), thread (%u, %u, %u):", sim_place.block.x, sim_place.block.y,
               sim_place.block.z, sim_place.thread.x, sim_place.thread.y, sim_place.thread.z);
}

#define FAULT(...) (report_place(), sim_abort(__VA_ARGS__))

static uint3 unflatten(uint64_t index, uint3 size)
{
    return (uint3){(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
                   (unsigned)(index / size.x / size.y)};
}

static uint64_t common_factor(uint64_t a, uint64_t b)
{
    return b ? common_factor(b, a % b) : a;
}

static Tour tour_new(uint64_t count)
{
    Tour tour = {sim_random(&grid.random) % count, sim_random(&grid.random) % count, count};
    while (common_factor(count, tour.step) != 1)
        tour.step++;
    return tour;
}

/* Makes every thread of the block ready, in new orders. */
static void release_threads(void)
{
    for (int i = 0; i < grid.warp_count; i++) {
        int lanes = (int)sim_min(WARP, grid.thread_count - i * WARP);
        grid.warps[i] = (Warp){.ready = UINT32_MAX >> (WARP - lanes)};
        int other = (int)(sim_random(&grid.random) % (uint64_t)(i + 1));
        grid.warp_order[i] = grid.warp_order[other];
        grid.warp_order[other] = i;
    }
    grid.turn = 0;
    uint64_t bits = sim_random(&grid.random);
    grid.lane = bits % WARP;
    grid.lane_step = bits / WARP % WARP | 1;
}

/* Completes each shuffle that all its living lanes have reached. */
static void finish_shuffles(Warp *warp, Thread *lanes)
{
    for (uint32_t left = warp->shuffling; left;) {
        const Thread *first = &lanes[__builtin_ctz(left)];
        uint32_t group = first->mask & warp->shuffling;
        left &= ~group;
        bool complete = !(first->mask & warp->at_barrier);
        for (uint32_t rest = group; rest && complete; rest &= rest - 1) {
            Thread *thread = &lanes[__builtin_ctz(rest)];
            complete = thread->mask == first->mask &&
                       (thread->site == first->site || strcmp(thread->site, first->site) == 0);
            thread->received = group >> thread->source & 1 ? lanes[thread->source].offered
                                                           : SIM_POISON * 0x100000001ULL;
        }
        if (complete)
            warp->ready |= group;
    }
    if (!warp->ready)
        FAULT("divergent shuffle: lanes in the mask never reach %s",
              lanes[__builtin_ctz(warp->shuffling)].site);
    warp->shuffling &= ~warp->ready;
}

/* When no warp can go on: whether the block is at a barrier, rather than finished. */
static bool barrier_reached(void)
{
    const char *site = NULL;
    for (int i = 0; i < grid.warp_count && !site; i++)
        if (grid.warps[i].at_barrier)
            site = grid.threads[i * WARP + __builtin_ctz(grid.warps[i].at_barrier)].site;
    for (int i = 0; site && i < grid.thread_count; i++) {
        const Thread *thread = &grid.threads[i];
        sim_place.thread = thread->index;
        if (!(grid.warps[i / WARP].at_barrier >> i % WARP & 1))
            FAULT("divergent barrier: this thread returned while others wait at %s", site);
        if (thread->site != site && strcmp(thread->site, site) != 0)
            FAULT("divergent barrier: this thread waits at %s, others at %s", thread->site, site);
    }
    return site;
}

static bool start_block(void)
{
    if (!grid.blocks_left)
        return false;
    grid.blocks_left--;
    grid.blocks.at = (grid.blocks.at + grid.blocks.step) % grid.blocks.count;
    sim_place.block = unflatten(grid.blocks.at, sim_place.grid_size);
    return true;
}

/* Makes the next thread the running one. Returns NULL when the grid is finished. */
static Thread *next_thread(void)
{
    for (;;) {
        int first = grid.warp_order[grid.turn] * WARP;
        Warp *warp = &grid.warps[first / WARP];
        if (warp->ready) {
            do
                grid.lane = (grid.lane + grid.lane_step) % WARP;
            while (!(warp->ready >> grid.lane & 1));
            warp->ready &= ~(1U << grid.lane);
            grid.running = first + (int)grid.lane;
            sim_place.thread = grid.threads[grid.running].index;
            return &grid.threads[grid.running];
        }
        if (warp->shuffling)
            finish_shuffles(warp, &grid.threads[first]);
        else if (grid.turn + 1 < grid.warp_count)
            grid.turn++;
        else if (barrier_reached() || start_block())
            release_threads();
        else
            return NULL;
    }
}

static void switch_to(Fiber *fiber)
{
    Fiber *from = current_fiber;
    current_fiber = fiber;
    if (fiber != from)
        fiber_switch(from, fiber);
}

/* Starts the running thread, and those after it for as long as they have no fiber of their own. */
static void fiber_loop(void)
{
    for (;;) {
        grid.kernel->thread(grid.arguments);
        grid.threads[grid.running].fiber = NULL;
        const Thread *next = next_thread();
        if (next && !next->fiber)
            continue;
        spare_fibers[spare_count++] = current_fiber;
        switch_to(next ? next->fiber : &home);
    }
}

static void resume(const Thread *thread)
{
    if (thread->fiber)
        switch_to(thread->fiber);
    else
        switch_to(spare_count ? spare_fibers[--spare_count] : fiber_new(fiber_loop));
}

static void wait_in(uint32_t *lanes, const char *site)
{
    *lanes |= 1U << grid.running % WARP;
    grid.threads[grid.running].site = site;
    grid.threads[grid.running].fiber = current_fiber;
    resume(next_thread());
}

void sim_barrier(const char *site)
{
    wait_in(&grid.warps[grid.running / WARP].at_barrier, site);
}

uint64_t sim_shuffle(unsigned mask, uint64_t value, unsigned source, const char *site)
{
    if (!(mask >> grid.running % WARP & 1))
        FAULT("the mask at %s leaves out the calling lane", site);
    Thread *thread = &grid.threads[grid.running];
    thread->mask = mask;
    thread->source = source % WARP;
    thread->offered = value;
    wait_in(&grid.warps[grid.running / WARP].shuffling, site);
    return thread->received;
}

void sim_misaligned(size_t bytes, const char *site)
{
    FAULT("the address at %s is not aligned to %zu bytes", site, bytes);
}

void sim_run_grid(const SimKernel *kernel, const void *arguments, uint3 size, uint3 block, int salt)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    static uint64_t launches[MAX_GPUS];
    HOLD(one_at_a_time);
    grid.kernel = kernel;
    grid.arguments = arguments;
    grid.owner = pthread_self();
    grid.random = (sim_seed() * MAX_GPUS + (uint64_t)salt) << 32 | launches[salt]++;
    grid.thread_count = (int)(block.x * block.y * block.z);
    grid.warp_count = (grid.thread_count + WARP - 1) / WARP;
    grid.blocks_left = (uint64_t)size.x * size.y * size.z;
    grid.blocks = tour_new(grid.blocks_left);
    for (int i = 0; i < grid.thread_count; i++)
        grid.threads[i].index = unflatten((uint64_t)i, block);
    sim_place.grid_size = size;
    sim_place.block_size = block;
    sim_poison(kernel->shared_start, (size_t)(kernel->shared_end - kernel->shared_start));

    start_block();
    release_threads();
    current_fiber = &home;
    resume(next_thread());
    grid.kernel = NULL;
}

/* The handler resets itself, so the fault then happens again and ends the process as usual. */
static void explain_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (grid.kernel && pthread_equal(grid.owner, pthread_self())) {
        report_place();
        sim_report("the kernel touched memory outside every allocation, or misaligned a vector");
    } else if (info->si_code == SI_KERNEL) {
        sim_call = "host code";
        sim_report("a fault of the kind that following a device address causes");
    }
    raise(number);
}

void blocks_explain_faults(void)
{
    static const int numbers[] = {SIGSEGV, SIGBUS};
    struct sigaction action = {.sa_sigaction = explain_fault,
                               .sa_flags = (int)(SA_SIGINFO | SA_RESETHAND)};
    for (int i = 0; i < SIM_COUNT(numbers); i++) {
        struct sigaction before;
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler == SIG_DFL)
            sigaction(numbers[i], &action, NULL);
    }
}
