#include "base/config/document_syntax.h"
#include "base/memory.h"

#include <string.h>

typedef struct YamlWriter {
    yaml_emitter_t emitter;
    yaml_event_t event;
    Arena *arena;
    char *text;
    size_t length;
} YamlWriter;

static int append_output(void *context, unsigned char *bytes, size_t count)
{
    YamlWriter *writer = context;
    for (size_t i = 0; i < count; i++)
        ARENA_APPEND(writer->arena, writer->text, writer->length, (char)bytes[i]);
    return 1;
}

/* Items hold valid UTF-8, so libyaml fails only for want of memory, as an arena would. */
static void emit(YamlWriter *writer, int initialized)
{
    if (!initialized || !yaml_emitter_emit(&writer->emitter, &writer->event))
        memory_exhausted();
}

static void write_scalar(YamlWriter *writer, const Item *item, bool key)
{
    const char *text = item->kind == ITEM_NULL ? "null" : item->text;
    bool quoted = item->kind == ITEM_SCALAR &&
                  (item->quotes || syntax_is_null(text) || (key && strcmp(text, "<<") == 0));
    yaml_scalar_style_t quotes = item->quotes == QUOTES_SINGLE ? YAML_SINGLE_QUOTED_SCALAR_STYLE
                                                               : YAML_DOUBLE_QUOTED_SCALAR_STYLE;
    emit(writer, yaml_scalar_event_initialize(&writer->event, NULL, NULL, (yaml_char_t *)text,
                                              (int)strlen(text), 1, 1,
                                              quoted ? quotes : YAML_ANY_SCALAR_STYLE));
}

static bool holds_only_scalars(const Item *item)
{
    for (int i = 0; i < item->count; i++)
        if (item->values[i]->kind == ITEM_LIST || item->values[i]->kind == ITEM_MAP)
            return false;
    return true;
}

/* Lists of scalars take one line, and so do maps of scalars within a list, such as a layer's. */
static void write_item(YamlWriter *writer, const Item *item, bool in_list)
{
    yaml_event_t *event = &writer->event;
    bool flat = holds_only_scalars(item);
    if (item->kind == ITEM_LIST) {
        emit(writer, yaml_sequence_start_event_initialize(event, NULL, NULL, 1,
                                                          flat ? YAML_FLOW_SEQUENCE_STYLE
                                                               : YAML_BLOCK_SEQUENCE_STYLE));
        for (int i = 0; i < item->count; i++)
            write_item(writer, item->values[i], true);
        emit(writer, yaml_sequence_end_event_initialize(event));
    } else if (item->kind == ITEM_MAP) {
        emit(writer, yaml_mapping_start_event_initialize(
                         event, NULL, NULL, 1,
                         flat && in_list ? YAML_FLOW_MAPPING_STYLE : YAML_BLOCK_MAPPING_STYLE));
        for (int i = 0; i < item->count; i++) {
            write_scalar(writer, item->keys[i], true);
            write_item(writer, item->values[i], in_list);
        }
        emit(writer, yaml_mapping_end_event_initialize(event));
    } else {
        write_scalar(writer, item, false);
    }
}

const char *document_write(Arena *arena, const Item *root)
{
    YamlWriter writer = {.arena = arena};
    if (!yaml_emitter_initialize(&writer.emitter))
        memory_exhausted();
    yaml_emitter_set_output(&writer.emitter, append_output, &writer);
    yaml_emitter_set_unicode(&writer.emitter, 1);
    yaml_emitter_set_width(&writer.emitter, -1);
    emit(&writer, yaml_stream_start_event_initialize(&writer.event, YAML_UTF8_ENCODING));
    emit(&writer, yaml_document_start_event_initialize(&writer.event, NULL, NULL, NULL, 1));
    write_item(&writer, root, false);
    emit(&writer, yaml_document_end_event_initialize(&writer.event, 1));
    emit(&writer, yaml_stream_end_event_initialize(&writer.event));
    yaml_emitter_delete(&writer.emitter);
    ARENA_APPEND(arena, writer.text, writer.length, '\0');
    return writer.text;
}
