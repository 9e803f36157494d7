/* usage: console_event EVENT PROGRAM ARGUMENT...
 * Runs the program, and sends it a console's event once a byte comes on standard input. Windows
 * does that in the same way: it starts a thread at CtrlRoutine. */
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

int main(int count, const char **words)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    HANDLE process = count > 2 ? (HANDLE)_spawnv(_P_NOWAIT, words[2], words + 2) : NULL;
    getchar();
    void *routine = (void *)GetProcAddress(GetModuleHandleA("kernelbase.dll"), "CtrlRoutine");
    DWORD status = EXIT_FAILURE;
    if (CreateRemoteThread(process, NULL, 0, routine, IntToPtr(atoi(words[1])), 0, NULL)) {
        WaitForSingleObject(process, INFINITE);
        GetExitCodeProcess(process, &status);
    }
    return (int)status;
}
