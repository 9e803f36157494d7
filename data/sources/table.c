/* `format: table`. Its input columns decide which source reads it. */
#include "data/sources/source.h"

extern const Source table_chat_source, table_features_source, table_images_source,
    table_text_source;

const Source table_source = {.name = "table"};

const Source *table_source_for(const ColumnSettings *columns)
{
    if (!columns->label.count)
        return &table_chat_source;
    if (columns->text.count)
        return &table_text_source;
    if (columns->image)
        return &table_images_source;
    return &table_features_source;
}
