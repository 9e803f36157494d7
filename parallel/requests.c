#include "parallel/requests.h"

#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

static const int signals[REQUEST_COUNT] = {
    [REQUEST_SAVE] = SIGUSR1, [REQUEST_INTERRUPT] = SIGINT, [REQUEST_TERMINATE] = SIGTERM};

static atomic_uint received;

int request_signal(Request request)
{
    return signals[request];
}

static void receive(int signal)
{
    for (int request = 0; request < REQUEST_COUNT; request++)
        if (signals[request] == signal)
            received |= 1U << request;
}

static void accept_request(Request request, bool once)
{
    struct sigaction action = {.sa_handler = receive,
                               .sa_flags = SA_RESTART | (once ? SA_RESETHAND : 0)};
    sigaction(signals[request], &action, NULL);
}

void requests_accept_saves(void)
{
    accept_request(REQUEST_SAVE, false);
}

void requests_accept_stops(bool impatient)
{
    accept_request(REQUEST_INTERRUPT, impatient);
    accept_request(REQUEST_TERMINATE, false);
}

unsigned requests_take(void)
{
    return atomic_exchange(&received, 0);
}
