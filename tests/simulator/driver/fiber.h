/* Stacks that take turns on one thread. */
#pragma once

#include <stddef.h>
#include <ucontext.h>

/* A zeroed Fiber stands for the thread's own stack. */
typedef struct Fiber {
#ifdef __x86_64__
    void *stack_pointer;
#else
    ucontext_t context;
#endif
    void (*main)(void);
    const void *stack;
    size_t stack_bytes;
} Fiber;

/* `main` starts at the first switch to the fiber, and never returns. */
Fiber *fiber_new(void (*main)(void));
void fiber_switch(Fiber *from, Fiber *to);
