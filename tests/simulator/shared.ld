/* A kernel file's only zeroed statics are its __shared__ arrays. Gathering them lets the driver
 * poison them before each launch. */
SECTIONS
{
    /* But for gcov's counters. */
    .simulated_counters : { *.cu.o(.bss.__gcov*) }
    .simulated_shared : ALIGN(64) {
        HIDDEN(sim_shared_start = .);
        *.cu.o(.bss .bss.*)
        HIDDEN(sim_shared_end = .);
    }
}
INSERT AFTER .bss;
