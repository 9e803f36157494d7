/* What the document reader and writer know of YAML's spelling. Internal to base. */
#pragma once

#include "base/config/document.h"

#include <yaml.h>

/* Whether this text means null when it has no quotes. */
bool syntax_is_null(const char *text);

/* Sets the message for a parser that failed on `text`, and returns where the cause is. libyaml
 * reports where it could not go on, which is often a line after the slip. */
yaml_mark_t syntax_explain(Error *err, const yaml_parser_t *parser, const char *text, size_t size);
