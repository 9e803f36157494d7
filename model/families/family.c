#include "model/families/family.h"

#define ROW(name) &name##_family,
static const Family *const families[] = {FAMILIES(ROW)};

const Family *model_family(const ModelSettings *settings)
{
    return families[settings->type];
}

const char *family_name(const Family *family)
{
    int index = 0;
    while (families[index] != family)
        index++;
    return model_types[index];
}
