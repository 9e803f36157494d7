/* From a DICOM file's stored values to the grey that a viewer shows (PS3.3, C.11). */
#pragma once

#include "data/image/dicom/module.h"
#include "data/image/raster.h"

/* Gives that part of the image in `scratch`, in 16 bits, with 0 for black and 65535 for white. */
bool dicom_grey(Raster *raster, ImageScratch *scratch, const DicomImage *image, PixelRect part,
                Error *err);
