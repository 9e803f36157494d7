/* Starting copies of this program, and watching them. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* main calls this before it reads its arguments or prints. */
void process_begin(void);

/* A path to this program's own file. */
const char *process_file(void);

/* The XXH3-64 of this program's own file, which tells builds apart; 0 if it cannot be read. */
uint64_t process_fingerprint(void);

/* The path that `name` has in the folder of this program's file, to which links are followed. */
bool process_neighbour(const char **path, Arena *arena, const char *name, Error *err);

/* A path to what an open descriptor refers to, whatever has become of its name. It holds in a child
 * that inherits the descriptor too. */
const char *process_descriptor_path(Arena *arena, int descriptor);
/* Whether `path` starts with one of those. */
bool process_is_descriptor_path(const char *path);

/* Runs this program again with `arguments`, and with `variable` ("NAME=value"), if any, added to
 * its environment. Its stdout and stderr go to `output`, or with -1 where ours do. It is killed
 * when this process dies, however that happens. */
bool process_start(int *process, char *const *arguments, const char *variable, int output,
                   Error *err);

/* A pipe on which nobody ever waits. Children inherit only the end to write to. */
bool process_pipe(int ends[2]);

/* argv[0] */
char *process_invocation_name(void);

/* Lists this process under the name that it was started by. One from process_start is "exe". */
void process_take_name(void);

typedef struct Ending {
    int status; /* as a shell gives it: 128 + N after signal N */
    int signal; /* 0 if it exited by itself */
} Ending;

/* Whether a child has ended. Once it has, its id is no longer valid. */
bool process_ended(Ending *ending, int process);

/* Sets `err` to "its process was killed by SIGSEGV" or "its process exited with status 3". */
void process_describe_ending(Ending ending, Error *err);

void process_signal(int process, int signal);

/* Of any process of this user, by its own getpid(). */
bool process_exists(int id);

/* "SIGKILL" */
const char *signal_name(int signal);
