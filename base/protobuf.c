#include "base/protobuf.h"

#include <string.h>

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_LENGTH = 2, WIRE_FIXED32 = 5 };

static void put_bytes(Protobuf *message, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ARENA_APPEND(message->arena, message->bytes, message->size, ((const uint8_t *)bytes)[i]);
}

static void put_varint(Protobuf *message, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        put_bytes(message, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    put_bytes(message, &(uint8_t){(uint8_t)value}, 1);
}

static void put_tag(Protobuf *message, int field, int wire_type)
{
    put_varint(message, (uint64_t)(field << 3 | wire_type));
}

void protobuf_integer(Protobuf *message, int field, int64_t value)
{
    put_tag(message, field, WIRE_VARINT);
    put_varint(message, (uint64_t)value);
}

/* A number of fixed size is little-endian, as the host is. */
void protobuf_float(Protobuf *message, int field, float value)
{
    put_tag(message, field, WIRE_FIXED32);
    put_bytes(message, &value, sizeof value);
}

void protobuf_double(Protobuf *message, int field, double value)
{
    put_tag(message, field, WIRE_FIXED64);
    put_bytes(message, &value, sizeof value);
}

void protobuf_begin_bytes(Protobuf *message, int field, size_t size)
{
    put_tag(message, field, WIRE_LENGTH);
    put_varint(message, size);
}

void protobuf_string(Protobuf *message, int field, const char *text)
{
    protobuf_begin_bytes(message, field, strlen(text));
    put_bytes(message, text, strlen(text));
}

void protobuf_begin_message(Protobuf *message, int field, const Protobuf *inner, size_t following)
{
    protobuf_begin_bytes(message, field, inner->size + following);
    put_bytes(message, inner->bytes, inner->size);
}

void protobuf_message(Protobuf *message, int field, const Protobuf *inner)
{
    protobuf_begin_message(message, field, inner, 0);
}
