/* Warnings about recipes that run, but probably not as their author meant. */
#pragma once

#include "train/job/job.h"

/* For a job whose model is compiled. */
void advise(Job *job);

/* The same for the classic mistakes in duration, rate, batch and devices. */
void advise_on_training(Job *job);
