#pragma once

#include "cli/commands/command.h"

/* `lockstep resume` of a sweep folder: gives the sweep's command again, with any more overrides. */
int sweep_resume(const Arguments *arguments);
