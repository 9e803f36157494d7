/* Where the config.json of a Llama or a Qwen is not simply its settings. */
#pragma once

#include "model/families/family.h"
#include "model/rotary_table.h"

/* model.rope_scaling, whose member is a Llama3Scaling. */
extern const FieldType field_rope_scaling;
extern const Section rope_scaling_section;

extern const FixedKey llama_fixed_keys[];

/* For TransformersFamily.read_config and write_config. */
bool llama_config_read(json_t *config, Error *err);
void llama_config_write(json_t *config, const Llama3Scaling *scaling);
