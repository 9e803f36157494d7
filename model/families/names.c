/* An image family declares its modules under torchvision's or timm's names. Those of transformers
 * follow by its table of renames. */
#include "model/families/family.h"

#include <string.h>

bool family_has_two_namings(const Family *family)
{
    return family->transformers_image && family->timm->recognize;
}

bool model_has_transformers_names(const ModelSettings *settings)
{
    const Family *family = model_family(settings);
    if (family_has_two_namings(family))
        return settings->names == NAMES_TRANSFORMERS;
    return family->transformers_image != NULL;
}

/* How much of `rest`, which starts at a part of the name, the rule replaces; 0 for none. */
static size_t match_length(const Rename *rule, const char *rest, bool is_start)
{
    const char *from = rule->from + (is_start && rule->from[0] == '^');
    size_t length = strlen(from);
    bool matches = strncmp(rest, from, length) == 0 && (!rest[length] || rest[length] == '.');
    return matches ? length : 0;
}

static const char *apply_renames(Arena *arena, const Rename *rules, const char *name)
{
    const char *renamed = "";
    for (const char *rest = name; *rest; rest += *rest == '.') {
        const Rename *rule = rules;
        size_t length = 0;
        while (rule->from && !(length = match_length(rule, rest, rest == name)))
            rule++;
        if (!length)
            length = strcspn(rest, ".");
        const char *part = rule->from ? rule->to : arena_format(arena, "%.*s", (int)length, rest);
        renamed = *renamed ? arena_format(arena, "%s.%s", renamed, part) : part;
        rest += length;
    }
    return renamed;
}

Scope model_rename(Arena *arena, const ModelSettings *settings, Scope declared)
{
    if (!model_has_transformers_names(settings))
        return declared;
    const TransformersImageFamily *family = model_family(settings)->transformers_image;
    const char *name = apply_renames(arena, family->renames, declared.name);
    size_t prefix = strlen(family->prefix);
    return (Scope){name, strncmp(name, family->prefix, prefix) == 0 ? name + prefix : name};
}

const char *model_loaded_name(Arena *arena, const ModelSettings *settings, const char *name)
{
    if (!model_has_transformers_names(settings))
        return name;
    const Rename *rules = model_family(settings)->transformers_image->module_renames;
    return rules ? apply_renames(arena, rules, name) : name;
}
