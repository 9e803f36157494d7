/* Linked into the coverage build. The doctor's child processes end with _exit, which would lose
 * their counts. */
void __gcov_dump(void);
_Noreturn void __real__exit(int status);

_Noreturn void __wrap__exit(int status)
{
    __gcov_dump();
    __real__exit(status);
}
