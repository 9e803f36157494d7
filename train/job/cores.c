#include "train/job/cores.h"

#include <math.h>

/* The part of a large kernel that threads do not shorten, so that two are 1.9 times as fast. */
static const double SERIAL_FRACTION = 0.0526;
/* What a core could compute while threads start on a kernel and meet again. */
static const double FORK_FLOPS = 2e5;
/* What each doubling of the devices adds to a step, as more gradients pass between cores. */
static const double DOUBLING_COST = 0.02;

/* Amdahl's law. */
static double thread_speedup(int threads, double kernel_flops)
{
    double forking = FORK_FLOPS / (FORK_FLOPS + kernel_flops);
    double serial = SERIAL_FRACTION + (1 - SERIAL_FRACTION) * forking;
    return threads / (1 + serial * (threads - 1));
}

/* In units of a micro-batch on one thread. */
static double step_time(Workload workload, int devices, int threads)
{
    double rounds = (double)divide_up(workload.micro_batches, devices);
    double summing = 1 + DOUBLING_COST * log2(devices);
    return rounds * summing / thread_speedup(threads, workload.kernel_flops);
}

int cores_threads(CoreBudget budget, int devices)
{
    return budget.threads ? budget.threads : (int)larger(budget.cores / devices, 1);
}

int cores_fastest_devices(CoreBudget budget, Workload workload)
{
    int64_t most = smaller(budget.most_devices, budget.cores / larger(budget.threads, 1));
    int fastest = 1;
    double shortest = INFINITY;
    for (int devices = 1; devices <= smaller(most, workload.micro_batches); devices++) {
        double time = step_time(workload, devices, cores_threads(budget, devices));
        if (time < shortest) {
            shortest = time;
            fastest = devices;
        }
    }
    return fastest;
}
