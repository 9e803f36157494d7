/* Which batch and rate `tune` tries next, and which it advises. It follows from losses alone, so it
 * is the same on any machine that gives the same losses. */
#pragma once

#include "base/common.h"

typedef struct Candidate {
    int64_t global;
    double rate;   /* the peak */
    double length; /* of its trial, as a part of the recipe's run */
    double loss;   /* NaN if it diverged */
    double score;  /* by the recipe's metric; NaN then too, or if that is undefined */
    bool is_own;   /* the recipe as it stands */
} Candidate;

/* The batches that may be tried, and how the best rate follows them. */
typedef struct BatchRange {
    int64_t least, most;
    int64_t micro; /* a larger batch is a multiple of it */
    double run_samples;
    double noise_scale; /* NaN without an estimate */
    bool is_adaptive;   /* the optimizer */
} BatchRange;

/* Where the search starts: the recipe's batch, halved until the run has enough steps. */
int64_t batch_range_start(const BatchRange *range, int64_t own);

/* To two digits, as one would type it. */
Candidate candidate_new(int64_t global, double rate);

/* Whether their trials would tell about the same. */
bool candidates_are_near(Candidate a, Candidate b);

/* The index of the least loss. If all diverged, that of the lowest rate. */
int candidates_least_loss(const Candidate *tried, int count);

/* Of trials at one batch whose rates rise by one factor: the rate at which a parabola through the
 * best and its neighbours is least. */
double candidates_best_rate(const Candidate *tried, int count);

/* Gives up to `most` untried neighbours of the best, the likeliest first, and returns how many. */
int candidates_next(Candidate *next, int most, const Candidate *tried, int count,
                    const BatchRange *range);

/* The index of the one to advise, whose score is never worse than that of the first. */
int candidates_choose(const Candidate *tried, int count, bool higher_is_better);
