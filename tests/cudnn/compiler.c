/* A libnvrtc that reads the PTX of what cuDNN compiles. Loaded first, it is the one that cuDNN
 * finds by that name. All other functions come from the real one, on which it depends. */
#include "tests/cudnn/compiler.h"

#include <dlfcn.h>
#include <nvrtc.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>

Compiled compiled;

/* What becomes RED or ATOM on floats; a compare-and-swap, with which older GPUs add bf16; and the
 * tensor memory accelerator's reduction, which names no type. */
static const char unordered_sum[] = "[[:space:]{]((red|atom)\\.[a-z0-9.:]*(f16|f32|f64|cas)|"
                                    "cp\\.reduce\\.async)[a-z0-9.:]*";

static void inspect(nvrtcProgram prog)
{
    size_t bytes = 0;
    if (nvrtcGetPTXSize(prog, &bytes) != NVRTC_SUCCESS || bytes <= 1)
        return;
    char *ptx = malloc(bytes);
    regex_t pattern;
    regmatch_t match;
    if (!ptx || nvrtcGetPTX(prog, ptx) || regcomp(&pattern, unordered_sum, REG_EXTENDED))
        abort();
    compiled.programs++;
    if (regexec(&pattern, ptx, 1, &match, 0) == 0)
        snprintf(compiled.float_atomic, sizeof compiled.float_atomic, "%.*s",
                 match.rm_eo - match.rm_so - 1, ptx + match.rm_so + 1);
    regfree(&pattern);
    free(ptx);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin)
{
    __typeof__(nvrtcGetCUBIN) *real = dlsym(RTLD_NEXT, "nvrtcGetCUBIN");
    inspect(prog);
    return real(prog, cubin);
}
