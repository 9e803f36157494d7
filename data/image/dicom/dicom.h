/* Whether DICOM files can be read here, which takes lockstep-dicom.so. */
#pragma once

#include "base/facts.h"

/* Loads the module, or fails and names its package. */
bool dicom_require(Error *err);

/* For `lockstep doctor`. */
void dicom_describe(Facts *facts);
