#include "base/config/document_syntax.h"
#include "base/config/text_file.h"
#include "base/words.h"

#include <stdio.h>
#include <string.h>

typedef struct YamlLine {
    char text[256]; /* its start */
} YamlLine;

bool syntax_is_null(const char *text)
{
    static const char *const words[] = {"", "~", "null", "Null", "NULL"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (strcmp(text, words[i]) == 0)
            return true;
    return false;
}

static YamlLine line_at(const char *text, size_t size, size_t number)
{
    size_t start = 0;
    for (; number && start < size; start++)
        number -= text[start] == '\n';
    YamlLine line;
    snprintf(line.text, sizeof line.text, "%.*s", (int)(size - start), text + start);
    line.text[strcspn(line.text, "\r\n")] = '\0';
    return line;
}

/* The last line before line `number` that is not blank. */
static size_t last_filled_line(const char *text, size_t size, size_t number)
{
    size_t filled = 0;
    for (size_t i = 0, line = 0; i < size && line < number; i++) {
        line += text[i] == '\n';
        if (!strchr(" \r\n", text[i]))
            filled = line;
    }
    return filled;
}

static yaml_mark_t explain_bytes(Error *err, const yaml_parser_t *parser, const char *text,
                                 size_t size)
{
    yaml_mark_t mark = {0};
    for (size_t i = 0; i < parser->problem_offset && i < size; i++) {
        mark.line += text[i] == '\n';
        mark.column = text[i] == '\n' ? 0 : mark.column + ((text[i] & 0xC0) != 0x80);
    }
    if (strstr(parser->problem, "control"))
        error_set(err, ERROR_INPUT, "the control character U+%04X is not allowed",
                  parser->problem_value);
    else
        error_set(err, ERROR_INPUT, "invalid UTF-8; save the text in that encoding");
    return mark;
}

/* Sets the message and the mark if line `number` shows a slip. */
static bool explain_line(yaml_mark_t *mark, Error *err, const YamlLine *line, size_t number)
{
    size_t indent = strspn(line->text, " -");
    const char *content = line->text + indent;
    const char *slip = *content == '#' ? NULL : word_slip(content);
    if (*content == '\t')
        error_set(err, ERROR_INPUT, "a tab in the indentation; YAML indents with spaces only");
    else if (slip)
        error_set(err, ERROR_INPUT, "cannot read %s; %s", word_quoted(content).text, slip);
    else
        return false;
    *mark = (yaml_mark_t){.line = number, .column = indent};
    return true;
}

yaml_mark_t syntax_explain(Error *err, const yaml_parser_t *parser, const char *text, size_t size)
{
    /* libyaml reads UTF-16 too, whose lines are not quoted. */
    if (parser->encoding != YAML_UTF8_ENCODING)
        size = 0;
    if (parser->error == YAML_READER_ERROR)
        return explain_bytes(err, parser, text, size);
    Bytes lines = utf8_without_mark((Bytes){text, size});
    text = lines.data;
    size = lines.size;

    /* A key without its colon is noticed at the next token; the context is the key itself. */
    bool lone_key = parser->context && strstr(parser->context, "simple key");
    yaml_mark_t mark = lone_key ? parser->context_mark : parser->problem_mark;
    YamlLine line = line_at(text, size, mark.line);
    if (explain_line(&mark, err, &line, mark.line))
        return mark;
    if (!lone_key && mark.line) {
        size_t number = last_filled_line(text, size, mark.line);
        YamlLine before = line_at(text, size, number);
        if (explain_line(&mark, err, &before, number))
            return mark;
    }

    const char *content = line.text + strspn(line.text, " ");
    error_set(err, ERROR_INPUT, "invalid YAML: %s", parser->problem);
    if (parser->context && parser->context_mark.line != mark.line && memchr(text, '\n', size))
        error_set(err, ERROR_INPUT, "%s %s from line %zu", err->message, parser->context,
                  parser->context_mark.line + 1);
    if (*content)
        error_set(err, ERROR_INPUT, "%s in %s", err->message, word_quoted(content).text);
    if (strstr(content, "${"))
        error_append(err, "inside { } or [ ], a path with ${...} needs quotes");
    else if (strpbrk(content, "*@`"))
        error_append(err, "text that starts with *, @ or ` needs quotes");
    else if (strstr(parser->problem, "mapping values"))
        error_append(err, "check the indentation, and that the line before has its colon");
    return mark;
}
