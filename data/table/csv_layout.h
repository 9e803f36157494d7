/* Infers how a CSV or TSV file is written, from its first rows and the names that it should have.
 */
#pragma once

#include "data/table/csv_records.h"

typedef struct CsvLayout {
    CsvDialect dialect;
    bool has_header;
    int64_t first_line; /* of the header, or else of the first row */
} CsvLayout;

/* Leaves the table's stream anywhere. */
bool csv_infer_layout(CsvLayout *layout, Table *table, Error *err);
