/* Only the positives are sorted. With many classes they are few, and one pass over the outputs then
 * finds each negative's place among them. */
#include "train/metrics/roc.h"

#include <math.h>
#include <stdlib.h>

/* The negatives that score as a positive does, and those between it and the one before. */
typedef struct Negatives {
    int32_t tied;
    int32_t below;
} Negatives;

typedef struct ClassRanks {
    float *positives; /* their scores, rising, and then infinity */
    Negatives *negatives;
    int64_t count; /* of the positives */
} ClassRanks;

static int rising(const void *first, const void *second)
{
    float a = *(const float *)first;
    float b = *(const float *)second;
    return (a > b) - (a < b);
}

static void sort_positives(ClassRanks *ranks, const Predictions *predictions, Range classes)
{
    for (int64_t i = 0; i < predictions->count; i++) {
        const float *scores = predictions->outputs + i * predictions->width + classes.first;
        for (int64_t c = 0; predictions->labels[i] != NO_TARGET && c < classes.count; c++)
            if (predictions_has(predictions, i, classes.first + c))
                ranks[c].positives[ranks[c].count++] = scores[c];
    }
    for (int64_t c = 0; c < classes.count; c++) {
        qsort(ranks[c].positives, ranks[c].count, sizeof(float), rising);
        ranks[c].positives[ranks[c].count] = INFINITY;
    }
}

/* A binary search for the first positive that is not below it, with no branch to mispredict. A
 * trained model has most negatives below all positives. */
static void place_negative(const ClassRanks *ranks, float score)
{
    int64_t first = 0;
    for (int64_t left = score < ranks->positives[0] ? 1 : ranks->count + 1; left > 1;
         left -= left / 2)
        first += (ranks->positives[first + left / 2 - 1] < score) * (left / 2);
    if (ranks->positives[first] == score)
        ranks->negatives[first].tied++;
    else
        ranks->negatives[first].below++;
}

static void place_negatives(const ClassRanks *ranks, const Predictions *predictions, Range classes)
{
    for (int64_t i = 0; i < predictions->count; i++) {
        const float *scores = predictions->outputs + i * predictions->width + classes.first;
        for (int64_t c = 0; predictions->labels[i] != NO_TARGET && c < classes.count; c++)
            if (!predictions_has(predictions, i, classes.first + c))
                place_negative(&ranks[c], scores[c]);
    }
}

/* One block from malloc, with an entry for each of `classes`; NULL without the memory. */
static ClassRanks *rank_classes(const ClassCounts *counts, const Predictions *predictions,
                                Range classes)
{
    int64_t places = classes.count;
    for (int64_t c = 0; c < classes.count; c++)
        places += counts[classes.first + c].samples;
    ClassRanks *ranks =
        calloc(1, classes.count * sizeof *ranks + places * (sizeof(Negatives) + sizeof(float)));
    if (!ranks)
        return NULL;
    Negatives *negatives = (Negatives *)(ranks + classes.count);
    float *positives = (float *)(negatives + places);
    for (int64_t c = 0, used = 0; c < classes.count; c++) {
        ranks[c] = (ClassRanks){positives + used, negatives + used, 0};
        used += counts[classes.first + c].samples + 1;
    }
    sort_positives(ranks, predictions, classes);
    place_negatives(ranks, predictions, classes);
    return ranks;
}

/* Follows a curve as the threshold falls. */
typedef struct RocWalk {
    int64_t negatives, positives;
    int64_t false_positives, true_positives;
    int64_t twice_area;
    RocCurve *curve; /* may be NULL */
} RocWalk;

static void advance(RocWalk *walk, int64_t negatives, int64_t positives)
{
    walk->twice_area += negatives * (2 * walk->true_positives + positives);
    walk->false_positives += negatives;
    walk->true_positives += positives;
    RocCurve *curve = walk->curve;
    if (!curve || negatives + positives == 0)
        return;
    double x = (double)walk->false_positives / (double)walk->negatives;
    double y = (double)walk->true_positives / (double)walk->positives;
    int last = curve->count - 1;
    double moved = x - curve->false_positive_rates[last] + y - curve->true_positive_rates[last];
    if (moved < 1.0 / ROC_DETAIL && x + y < 2)
        return;
    curve->false_positive_rates[curve->count] = x;
    curve->true_positive_rates[curve->count++] = y;
}

/* Gives the area under it. */
static double walk_curve(RocCurve *curve, const ClassRanks *ranks)
{
    RocWalk walk = {.positives = ranks->count, .curve = curve};
    for (int64_t i = 0; i <= ranks->count; i++)
        walk.negatives += ranks->negatives[i].tied + ranks->negatives[i].below;
    if (!walk.positives || !walk.negatives)
        return NAN;
    if (curve)
        curve->count = 1;
    advance(&walk, ranks->negatives[ranks->count].below, 0);
    for (int64_t end = ranks->count, first = end - 1; first >= 0; first--) {
        if (first > 0 && ranks->positives[first - 1] == ranks->positives[first])
            continue;
        advance(&walk, ranks->negatives[first].tied, end - first);
        advance(&walk, ranks->negatives[first].below, 0);
        end = first;
    }
    return (double)walk.twice_area / (double)(2 * walk.negatives * walk.positives);
}

Range roc_classes(const Predictions *predictions)
{
    bool is_binary = predictions->kind == LABELS_CLASS && predictions->width == 2;
    return is_binary ? (Range){1, 1} : (Range){0, predictions->width};
}

bool roc_areas(ClassCounts *classes, const Predictions *predictions, Error *err)
{
    Range ranked = roc_classes(predictions);
    ClassRanks *ranks = rank_classes(classes, predictions, ranked);
    if (!ranks)
        return fail_memory(err, "no memory to rank the outputs for AUROC");
    for (int64_t c = 0; c < ranked.count; c++)
        classes[ranked.first + c].auroc = walk_curve(NULL, &ranks[c]);
    /* The first of two classes has the mirror image of the second's curve. */
    classes[0].auroc = classes[ranked.first].auroc;
    free(ranks);
    return true;
}

bool roc_curve(RocCurve *curve, const ClassCounts *classes, const Predictions *predictions,
               int64_t class, Error *err)
{
    ClassRanks *ranks = rank_classes(classes, predictions, (Range){class, 1});
    if (!ranks)
        return fail_memory(err, "no memory to rank the outputs for a ROC curve");
    *curve = (RocCurve){0};
    walk_curve(curve, ranks);
    free(ranks);
    return true;
}
