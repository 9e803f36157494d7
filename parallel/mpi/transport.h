#pragma once

#include "parallel/transport.h"

/* Available only in a process that has joined the process group of parallel/mpi/group.h. */
extern const Transport mpi_transport;
