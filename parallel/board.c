#include "parallel/board.h"

#include "base/shared_memory.h"
#include "base/system.h"

#include <sched.h>
#include <stdalign.h>
#include <string.h>

enum { CACHE_LINE = 64, WINDOW_BYTES = 1 << 18 };

/* Ranks with equal work arrive within this of each other, and waking a sleeper takes as long. */
static const double spin_seconds = 300e-6;
static const double nap_seconds = 0.05;

typedef struct Seat {
    alignas(CACHE_LINE) atomic_ullong steps; /* points passed that all ranks pass */
    atomic_ullong activity;
    atomic_ullong beats;
    _Atomic double looked; /* when it last asked after the others */
    atomic_bool excused;
    atomic_bool left;
} Seat;

struct Board {
    alignas(CACHE_LINE) atomic_uint arrived;
    atomic_uint sleepers;
    alignas(CACHE_LINE) atomic_uint round;

    int size;
    double timeout_seconds;

    atomic_bool claimed; /* by the first to fail */
    atomic_bool failed;  /* once it has written its error */
    Error error;

    Seat seats[MAX_RANKS];
    char window[WINDOW_BYTES];
};

typedef struct Mapping {
    void *memory;
    size_t bytes;
} Mapping;

bool board_open(Board **board, int descriptor, Error *err)
{
    return shared_map((void **)board, descriptor, 0, sizeof(Board), err);
}

bool board_new(Board **board, int descriptor, int size, double timeout_seconds, Error *err)
{
    if (!board_open(board, descriptor, err))
        return false;
    (*board)->size = size;
    (*board)->timeout_seconds = timeout_seconds;
    for (int rank = 0; rank < size; rank++)
        (*board)->seats[rank].excused = true;
    return true;
}

void board_free(Board *board)
{
    shared_unmap(board, sizeof *board);
}

void board_fail(Board *board, int rank, const Error *cause)
{
    if (atomic_exchange(&board->claimed, true))
        return;
    board->error = *cause;
    /* Every rank would say the same of bad input. */
    if (board->size > 1 && cause->kind != ERROR_INPUT)
        error_prefix(&board->error, "rank %d", rank);
    board->failed = true;
    shared_wake_all(&board->round);
}

bool board_succeeded(Board *board, Error *err)
{
    if (!board->failed)
        return true;
    *err = board->error;
    return false;
}

void board_beat(Board *board, int rank)
{
    board->seats[rank].beats++;
}

uint64_t board_beats(Board *board, int rank)
{
    return board->seats[rank].beats;
}

static void note(Team *team, Activity activity)
{
    Seat *seat = &((BoardTeam *)team)->board->seats[team->rank];
    seat->steps += activity == ACTIVITY_STEP;
    seat->activity++;
    seat->excused = activity == ACTIVITY_EXCUSED;
}

/* A rank that waits keeps looking, so one that has stopped is what the others wait for. Steps alone
 * cannot tell, as a GPU's rank queues them ahead. */
static int find_stalled(Board *board)
{
    const Seat *seats = board->seats;
    int quietest = 0;
    int hindmost = 0;
    for (int rank = 0; rank < board->size; rank++) {
        if (seats[rank].looked < seats[quietest].looked)
            quietest = rank;
        if (seats[rank].steps < seats[hindmost].steps)
            hindmost = rank;
    }
    bool has_stopped = system_seconds() - seats[quietest].looked > board->timeout_seconds / 2;
    return has_stopped ? quietest : hindmost;
}

static bool healthy(Team *team, Error *err)
{
    BoardTeam *member = (BoardTeam *)team;
    Board *board = member->board;
    board->seats[team->rank].looked = system_seconds();
    uint64_t activity = 0;
    for (int rank = 0; rank < board->size; rank++) {
        activity += board->seats[rank].activity;
        if (board->seats[rank].excused)
            member->stall = (StallClock){0};
    }
    if (stall_seconds(&member->stall, activity) > board->timeout_seconds) {
        error_set(err, ERROR_RUN,
                  "no rank has made progress for %g s, and the others wait for this one; "
                  "if it is only slow, raise parallel.timeout",
                  board->timeout_seconds);
        board_fail(board, find_stalled(board), err);
    }
    return board_succeeded(board, err);
}

static bool barrier(Team *team, Error *err)
{
    Board *board = ((BoardTeam *)team)->board;
    note(team, ACTIVITY_STEP);
    unsigned round = board->round;
    if (++board->arrived == (unsigned)board->size) {
        board->arrived = 0;
        board->round++;
        if (board->sleepers)
            shared_wake_all(&board->round);
        return true;
    }
    /* Yielding lends the core to a loader, or to a rank that has none. */
    for (double end = system_seconds() + spin_seconds; system_seconds() < end; sched_yield())
        if (board->round != round)
            return true;
    while (board->round == round) {
        if (!healthy(team, err))
            return false;
        board->sleepers++;
        shared_wait(&board->round, round, nap_seconds);
        board->sleepers--;
    }
    return true;
}

static bool broadcast(Team *team, void *data, size_t bytes, Error *err)
{
    char *window = ((BoardTeam *)team)->board->window;
    for (size_t done = 0; done < bytes; done += WINDOW_BYTES) {
        size_t piece = smaller((int64_t)(bytes - done), WINDOW_BYTES);
        if (team->rank == 0)
            memcpy(window, (char *)data + done, piece);
        if (!barrier(team, err))
            return false;
        if (team->rank != 0)
            memcpy((char *)data + done, window, piece);
        if (!barrier(team, err))
            return false;
    }
    return true;
}

static bool share(void **memory, Team *team, size_t bytes, Error *err)
{
    BoardTeam *member = (BoardTeam *)team;
    bool threads = member->descriptor < 0;
    if (!threads || team->rank == 0) {
        int64_t offset = round_up(member->file_end, shared_grain(bytes));
        if (!shared_map(memory, member->descriptor, threads ? 0 : offset, bytes, err))
            return false;
        member->file_end = offset + round_up((int64_t)bytes, shared_grain(bytes));
        Mapping mapping = {*memory, bytes};
        ARENA_APPEND(&member->arena, member->mappings, member->mapping_count, mapping);
    }
    return !threads || team_broadcast(team, memory, sizeof *memory, err);
}

static void report(Team *team, Error *err)
{
    Board *board = ((BoardTeam *)team)->board;
    board_fail(board, team->rank, err);
    board_succeeded(board, err);
}

BoardTeam board_join(Board *board, int descriptor, int rank)
{
    static const TeamKind kind = {barrier, broadcast, share, healthy, note, report};
    return (BoardTeam){.team = {rank, board->size, rank, board->size, &kind},
                       .board = board,
                       .descriptor = descriptor,
                       .file_end = round_up(sizeof *board, shared_grain(sizeof *board))};
}

void board_leave(BoardTeam *member)
{
    for (int i = 0; i < member->mapping_count; i++)
        shared_unmap(member->mappings[i].memory, member->mappings[i].bytes);
    arena_free(&member->arena);
    member->board->seats[member->team.rank].left = true;
}

bool board_has_left(Board *board, int rank)
{
    return board->seats[rank].left;
}
