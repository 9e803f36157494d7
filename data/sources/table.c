/* `format: table`. Its input columns decide which source reads it. */
#include "data/sources/source.h"

extern const Source table_features_source;

const Source table_source = {.name = "table"};

const Source *table_source_for(const ColumnSettings *columns)
{
    (void)columns;
    return &table_features_source;
}
