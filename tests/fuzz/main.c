/* usage: fuzzer TARGET CORPUS_FOLDER|INPUT_FILE [LIBFUZZER OPTION...] */
#include "cli/commands/command.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MARK "\n<><>\n"

static const Target *target;
static const char *corpus; /* NULL when an input is run again */
static Arena lasting;

void require(bool succeeded, const Error *err)
{
    if (succeeded)
        return;
    fprintf(stderr, "%s\n", err->message);
    abort();
}

/* Of cli/main.c, which is left out. */
int error_status(const Error *err)
{
    require(false, err);
    return STATUS_FAILED;
}

static bool run(Bytes input, Error *err)
{
    Bytes parts[MAX_PARTS] = {0};
    const char *at = input.data;
    const char *end = at + input.size;
    for (int i = 0; i < MAX_PARTS; i++) {
        const char *mark = memmem(at, end - at, MARK, strlen(MARK));
        parts[i] = (Bytes){at, (mark ? mark : end) - at};
        at = mark ? mark + strlen(MARK) : end;
    }
    Arena arena = {0};
    bool accepted = target->run(parts, &arena, err);
    arena_free(&arena);
    return accepted;
}

void sow(const Bytes parts[MAX_PARTS])
{
    static int sown;
    if (!corpus)
        return;
    int count = MAX_PARTS;
    while (count > 1 && !parts[count - 1].size)
        count--;
    Bytes seed = parts[0];
    for (int i = 1; i < count; i++)
        seed = bytes_joined(&lasting, bytes_joined(&lasting, seed, LITERAL(MARK)), parts[i]);
    const char *path = arena_format(&lasting, "%s/seed-%d", corpus, sown++);
    Error err;
    require(file_replace(path, seed, &err) && (run(seed, &err) || fail_within(&err, "%s", path)),
            &err);
}

int LLVMFuzzerInitialize(int *count, char ***words)
{
#define LIST_TARGET(name) &name##_target,
    static const Target *const targets[] = {TARGETS(LIST_TARGET)};
    for (int i = 0; *count > 2 && i < COUNT_OF(targets); i++)
        if (strcmp((*words)[1], targets[i]->name) == 0)
            target = targets[i];
    if (!target) {
#define NAME_TARGET(name) " " #name
        fprintf(stderr, "give a target and its corpus; the targets are" TARGETS(NAME_TARGET) "\n");
        exit(2);
    }
    struct stat status;
    if (stat((*words)[2], &status) == 0 && S_ISDIR(status.st_mode))
        corpus = (*words)[2];
    (*words)[1] = (*words)[0];
    ++*words;
    --*count;
    scratch_make(&lasting);
    target->prepare(&lasting);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err = {0};
    /* A refusal has a message, and does not blame the machine. */
    require(run((Bytes){data, size}, &err) || (err.message[0] && err.kind != ERROR_RUN), &err);
    return 0;
}
