/* All that Lockstep asks of DCMTK, in plain C types. lockstep-dicom.so exports this one table.
 * Only the attributes of the pixels cross it, so nothing about a patient can. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DICOM_MODULE_VERSION 1

/* A code string, in capitals; empty where the file has none. */
typedef char DicomCode[17];

/* The first item of a sequence of look-up tables. */
typedef struct DicomLut {
    bool is_present;
    int32_t count; /* these three are its descriptor */
    int32_t first;
    int32_t bits;
    const uint16_t *entries;
    size_t stored_count;
} DicomLut;

/* Attributes that a file lacks are 0, or NaN. Pointers last until the file is closed. */
typedef struct DicomImage {
    const char *unreadable_syntax; /* the name of a transfer syntax that DCMTK cannot decode */
    uint16_t rows, columns, samples, bits_allocated, bits_stored, high_bit;
    bool is_signed, is_planar;
    int32_t frames;
    DicomCode photometric, voi_function, presentation_shape;
    double slope, intercept, window_centre, window_width;
    DicomLut modality_lut, voi_lut;
    const uint8_t *pixels; /* little-endian */
    size_t pixel_bytes;
} DicomImage;

typedef struct DicomFailure {
    bool is_memory;
    char cause[128]; /* one of DCMTK's fixed texts */
} DicomFailure;

typedef struct DicomFile DicomFile;

typedef struct DicomModule {
    int version;
    const char *library; /* "DCMTK 3.6.7" */
    /* Comes first, and once. False if DCMTK has no data dictionary. */
    bool (*start)(void);
    /* Parses the file as far as its pixels, or with `decodes` decompresses those too. `*file` is to
     * be closed even if this fails. */
    bool (*open)(DicomFile **file, DicomImage *image, const void *bytes, size_t size, bool decodes,
                 DicomFailure *failure);
    void (*close)(DicomFile *file);
} DicomModule;
