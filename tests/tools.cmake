# Programs by which the end-to-end tests see what the data layer reads.
set(here ${CMAKE_CURRENT_LIST_DIR})
set(cli ${PROJECT_SOURCE_DIR}/cli)
add_executable(dump_table ${here}/tables/dump.c)
target_link_libraries(dump_table PRIVATE lockstep_data)
add_executable(dump_micro_batches ${here}/text/micro_batches.c ${cli}/recipe/recipe.c
               ${cli}/recipe/merge.c ${cli}/run/location.c)
target_link_libraries(dump_micro_batches PRIVATE lockstep_train)
