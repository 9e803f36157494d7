/* `format: table`. Its input columns decide which source reads it. */
#include "data/sources/source.h"

const Source table_source = {"table", &array_modality, .has_numeric_targets = true};

const Source *table_source_for(const ColumnSettings *columns)
{
    (void)columns;
    return &table_source;
}
