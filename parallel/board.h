/* A team on one host, of threads or of processes. Its ranks meet at a board in shared memory. */
#pragma once

#include "base/arena.h"
#include "parallel/team.h"

typedef struct Board Board;

/* `descriptor` is a shared file for processes, or -1 for threads. */
bool board_new(Board **board, int descriptor, int size, double timeout_seconds, Error *err);
/* The board that another process made in this file. */
bool board_open(Board **board, int descriptor, Error *err);
void board_free(Board *board);

/* Ends every wait at the board. Only the first failure is kept. */
void board_fail(Board *board, int rank, const Error *cause);
/* False if there has been a failure; `err` is then the first, and names its rank. */
bool board_succeeded(Board *board, Error *err);

/* A count that a rank's process raises as long as it runs at all. */
void board_beat(Board *board, int rank);
uint64_t board_beats(Board *board, int rank);

/* One rank's place at a board. */
typedef struct BoardTeam {
    Team team;
    Board *board;
    int descriptor;
    int64_t file_end;
    StallClock stall;
    Arena arena;
    struct Mapping *mappings;
    int mapping_count;
} BoardTeam;

BoardTeam board_join(Board *board, int descriptor, int rank);
/* With threads, this frees what they shared, so it comes after all have finished. */
void board_leave(BoardTeam *member);
bool board_has_left(Board *board, int rank);
