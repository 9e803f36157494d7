#include "cli/run/metrics.h"

#include "cli/run/folder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool metrics_is_validation(const json_t *line)
{
    const char *split = json_text_at(line, "split");
    return split && strcmp(split, "train") != 0;
}

static bool visit_lines(FILE *file, const char *path, MetricsVisitor *visit, void *context,
                        Error *err)
{
    char *text = NULL;
    size_t room = 0;
    ssize_t size;
    bool read = true;
    for (int64_t number = 1; read && (size = getline(&text, &room, file)) > 0; number++) {
        json_auto_t *line = json_loadb(text, size, 0, NULL);
        bool is_object = json_is_object(line);
        if (is_object)
            visit(context, line);
        if (text[size - 1] != '\n')
            break;
        if (!is_object && text[strspn(text, " \r\n")])
            read = refuse(err,
                          "%s:%" PRId64 ": not a JSON object; restore the file, or remove the line",
                          path, number);
    }
    if (read && ferror(file))
        read = refuse(err, "cannot read %s: %s", path, strerror(errno));
    free(text);
    return read;
}

bool metrics_visit(const char *folder, MetricsVisitor *visit, void *context, Error *err)
{
    PathText path = folder_path(folder, FILE_METRICS);
    FILE *file = fopen(path.text, "re");
    if (!file)
        return refuse(err, "cannot read %s: %s", path.text, strerror(errno));
    bool read = visit_lines(file, path.text, visit, context, err);
    fclose(file);
    return read;
}
