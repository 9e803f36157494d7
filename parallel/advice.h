/* Warnings about recipes that run, but probably not as their author meant. */
#pragma once

#include "parallel/job.h"

/* For a job whose model is compiled. */
void advise(Job *job);
