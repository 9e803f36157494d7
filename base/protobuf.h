/* Writes protocol buffers, for TensorBoard's events and ONNX. A `field` is its number in the .proto
 * file, and a repeated one is written once for each value. */
#pragma once

#include "base/os/files.h"

/* It is empty when only the arena is set. */
typedef struct Protobuf {
    Arena *arena;
    uint8_t *bytes;
    size_t size;
} Protobuf;

/* For int32, int64 and enums. */
void protobuf_integer(Protobuf *message, int field, int64_t value);
void protobuf_float(Protobuf *message, int field, float value);
void protobuf_double(Protobuf *message, int field, double value);
void protobuf_string(Protobuf *message, int field, const char *text);
void protobuf_message(Protobuf *message, int field, const Protobuf *inner);

/* For bytes that are too many to copy, and that the caller writes to the file itself. The first
 * begins a field of `size` such bytes; the second embeds a message which that many will follow. */
void protobuf_begin_bytes(Protobuf *message, int field, size_t size);
void protobuf_begin_message(Protobuf *message, int field, const Protobuf *inner, size_t following);
