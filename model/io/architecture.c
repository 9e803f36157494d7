#include "model/io/architecture.h"

#include <stdio.h>
#include <string.h>

/* Of a module's weight, under either of its names; 0 if the file has neither. */
static int64_t weight_extent(const Safetensors *stored, Scope module, int axis)
{
    ShortText name;
    snprintf(name.text, sizeof name.text, "%s.weight", module.name);
    int64_t extent = safetensors_extent(stored, name.text, axis);
    snprintf(name.text, sizeof name.text, "%s.weight", module.mapped_name);
    return extent ? extent : safetensors_extent(stored, name.text, axis);
}

bool architecture_infer(Architecture *found, const Safetensors *stored, const ModelSettings *stated,
                        Error *err)
{
    *found = (Architecture){0};
    for (Choice type = 0; families[type]; type++) {
        const TimmFamily *timm = families[type]->timm;
        if (!timm)
            continue;
        if (!found->channels)
            found->channels = weight_extent(stored, timm->first_conv, 1);
        if (!found->classes)
            found->classes = weight_extent(stored, timm->head, 0);

        ModelSettings model = {.type = type};
        if (families[type]->fields == model_family(stated)->fields)
            memcpy(model.own, stated->own, sizeof model.own);
        bool matches = false;
        if (!found->timm && !timm->recognize(&matches, model.own, stored, err))
            return false;
        if (matches) {
            found->timm = timm;
            found->model = model;
        }
    }
    return true;
}

const char *architecture_text(Arena *arena, const Architecture *architecture)
{
    return architecture->timm ? architecture->timm->describe(arena, &architecture->model)
                              : "no model that Lockstep has";
}
