/* One JSON object as cells. It is read by json-c, whose header cannot be included together with
 * Jansson's. */
#pragma once

#include "data/table/cell.h"

typedef struct JsonRecord JsonRecord;

JsonRecord *json_record_new(void);
void json_record_free(JsonRecord *record);

/* The text is an object, and is overwritten. What was lent of the last record is taken back. */
bool json_record_parse(JsonRecord *record, char *text, size_t size, Error *err);

void json_record_visit_keys(const JsonRecord *record, void (*visit)(const char *key, void *context),
                            void *context);

/* A key that the record lacks is a missing cell. `keeps_json` is the TableRequest's. */
bool json_record_cell(Cell *cell, JsonRecord *record, const char *key, bool keeps_json, Error *err);
