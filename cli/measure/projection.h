/* What a step would cost on devices that this machine lacks. It is a model, not a measurement. */
#pragma once

#include "cli/measure/scaling.h"

enum { PROJECTIONS = 3, HOST_DEVICES = 8 };

/* In GB/s each way. */
typedef struct Links {
    double within_host;   /* of each device */
    double between_hosts; /* of each host */
    bool given;
} Links;

/* From "WITHIN[,BETWEEN]", or usual speeds if `text` is NULL. */
bool links_read(Links *links, const char *text, Error *err);

typedef struct Projection {
    int devices;
    int64_t global; /* the recipe's, unless that has too few micro-batches */
    double samples_per_second;
    double speedup;
    double communication; /* its part of a step */
} Projection;

void project(Projection projections[PROJECTIONS], const Scaling *scaling, const Job *job,
             Links links);
