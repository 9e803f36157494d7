/* Real 16-bit ids look alike at every position. Ids of another type repeat a pattern every 4 or 8
 * bytes, such as high halves that are all zero. */
#include "data/text/token_type.h"

#include <math.h>
#include <string.h>

/* A few windows over the whole file, since its start may be padding. */
enum { WINDOWS = 8, WINDOW_WORDS = 512 };
/* With fewer 64-bit words than these, the pattern may be chance. */
enum { FEWEST_FOR_ZEROS = 2, FEWEST_FOR_SMALL = 16, FEWEST_FOR_BYTES = 64 };
enum { MOST_IDS = 1 << 22 };

typedef struct Glance {
    int64_t words;
    uint64_t bits;    /* set in any 64-bit word */
    bool are_floats;  /* every word is two ids as float32 */
    bool are_doubles; /* every word is an id as float64 */
} Glance;

static bool is_id(double value)
{
    return value >= 0 && value < MOST_IDS && value == floor(value);
}

static void add_word(Glance *glance, const uint8_t *bytes)
{
    union {
        uint64_t bits;
        float floats[2];
        double value;
    } word;
    memcpy(&word, bytes, sizeof word);
    glance->words++;
    glance->bits |= word.bits;
    glance->are_floats &= is_id(word.floats[0]) && is_id(word.floats[1]);
    glance->are_doubles &= is_id(word.value);
}

static Glance glance_at(Bytes file)
{
    Glance glance = {.are_floats = true, .are_doubles = true};
    int64_t words = (int64_t)(file.size / sizeof(uint64_t));
    for (int i = 0; i < WINDOWS; i++) {
        Range part = range_part(words, WINDOWS, i);
        for (int64_t j = 0; j < smaller(part.count, WINDOW_WORDS); j++)
            add_word(&glance, (const uint8_t *)file.data + (part.first + j) * sizeof(uint64_t));
    }
    return glance;
}

static bool shows_64_bits(Glance glance)
{
    return glance.words >= FEWEST_FOR_ZEROS && glance.bits && glance.bits < MOST_IDS;
}

/* In a vocabulary past 65,536 the high halves are not zero, but far smaller than the low ones. */
static bool shows_32_bits(Glance glance, uint16_t low, uint16_t high)
{
    if (high == 0)
        return low != 0;
    return glance.words >= FEWEST_FOR_SMALL && high < MOST_IDS >> 16 && low >= 8 * (high + 1);
}

/* Ids past 255 would use the top bit of their low bytes. */
static bool shows_8_bits(Glance glance, uint16_t bits)
{
    uint8_t low = bits & UINT8_MAX;
    return glance.words >= FEWEST_FOR_BYTES && low == bits >> 8 && low > 1 && low <= INT8_MAX;
}

const char *token_type_objection(Bytes file)
{
    Glance glance = glance_at(file);
    if (glance.words < FEWEST_FOR_ZEROS || !glance.bits)
        return NULL;
    uint32_t halves = (uint32_t)(glance.bits | glance.bits >> 32);
    uint16_t even = halves & UINT16_MAX;
    uint16_t odd = halves >> 16;
    if (shows_64_bits(glance))
        return "its ids seem to have 64 bits; set data.token_type: int64";
    if (shows_32_bits(glance, even, odd))
        return "its ids seem to have 32 bits; set data.token_type: uint32";
    if (glance.are_floats || glance.are_doubles || even == 0)
        return "its ids seem to be floating-point or big-endian; write array.astype('<u4') and "
               "set data.token_type: uint32";
    if (shows_8_bits(glance, even | odd))
        return "its ids seem to have 8 bits; set data.token_type: uint8";
    return NULL;
}

bool token_type_is_evidently_64_bits(Bytes file)
{
    Glance glance = glance_at(file);
    return glance.words >= FEWEST_FOR_SMALL && shows_64_bits(glance);
}
