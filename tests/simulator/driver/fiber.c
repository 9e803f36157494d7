#include "tests/simulator/driver/fiber.h"

#include "tests/simulator/simulator.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>

/* Present only under AddressSanitizer, which must be told of every change of stack. */
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10, CACHE_LINE = 64, STAGGERS = 509 };

static Fiber *leaving, *arriving;

static void arrive(void *fake_stack)
{
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack, &leaving->stack_bytes);
}

static void fiber_main(void)
{
    arrive(NULL);
    arriving->main();
}

#ifdef __x86_64__

enum { SAVED_REGISTERS = 6 };

/* swapcontext also saves the signal mask, with a system call, and is many times slower. */
void fiber_swap_stacks(void **save, void *load);
__asm__(".pushsection .text\n"
        "fiber_swap_stacks:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov %rsi, %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection\n");

/* The first switch returns into fiber_main, with the stack aligned as after a call. */
static void prepare(Fiber *fiber, char *stack)
{
    void (**top)(void) = (void (**)(void))(stack + fiber->stack_bytes);
    top[-2] = fiber_main;
    fiber->stack_pointer = top - 2 - SAVED_REGISTERS;
}

static void swap(Fiber *from, Fiber *to)
{
    fiber_swap_stacks(&from->stack_pointer, to->stack_pointer);
}

#else

static void prepare(Fiber *fiber, char *stack)
{
    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = fiber->stack_bytes};
    makecontext(&fiber->context, fiber_main, 0);
}

static void swap(Fiber *from, Fiber *to)
{
    swapcontext(&from->context, &to->context);
}

#endif

Fiber *fiber_new(void (*main)(void))
{
    char *guard = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (guard == MAP_FAILED || mprotect(guard, GUARD_BYTES, PROT_NONE))
        sim_abort("the host cannot map a stack");
    /* Tops at one offset in their pages would all compete for the same few cache sets. */
    static size_t count;
    Fiber *fiber = sim_allocate(sizeof *fiber);
    fiber->main = main;
    fiber->stack = guard + GUARD_BYTES;
    fiber->stack_bytes = STACK_BYTES - count++ * 5 % STAGGERS * CACHE_LINE;
    prepare(fiber, guard + GUARD_BYTES);
    return fiber;
}

void fiber_switch(Fiber *from, Fiber *to)
{
    void *fake_stack = NULL;
    leaving = from;
    arriving = to;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
    swap(from, to);
    arrive(fake_stack);
}
