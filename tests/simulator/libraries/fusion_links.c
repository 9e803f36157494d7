/* The stand-in for cuDNN: how tensors join the operations of a graph. */
#include "tests/simulator/libraries/fusion.h"

static bool views_agree(const View *a, const View *b)
{
    return a->place == b->place && a->type == b->type && a->alignment == b->alignment &&
           !memcmp(a->sizes, b->sizes, sizeof a->sizes) &&
           !memcmp(a->strides, b->strides, sizeof a->strides);
}

static cudnnStatus_t add_tensor(int *index, Fusion *fusion, const View *view)
{
    for (*index = 1; *index <= fusion->tensor_count; ++*index)
        if (fusion->tensors[*index].uid == view->uid) {
            REQUIRE(views_agree(&fusion->tensors[*index], view), CUDNN_STATUS_BAD_PARAM,
                    "two different tensors have the UID %ld", view->uid);
            return CUDNN_STATUS_SUCCESS;
        }
    REQUIRE(*index < MAX_TENSORS, CUDNN_STATUS_NOT_SUPPORTED,
            "graphs of %d tensors are not simulated", *index);
    fusion->tensors[++fusion->tensor_count] = *view;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t fusion_add(Fusion *fusion, Settings settings, const View views[SLOTS])
{
    Operation operation = {.settings = settings};
    for (Slot slot = RESULT; slot < SLOTS; slot++)
        if (views[slot].place != NOWHERE)
            TRY(add_tensor(&operation.tensors[slot], fusion, &views[slot]));
    REQUIRE(!fusion_producer(fusion, operation.tensors[RESULT]), CUDNN_STATUS_BAD_PARAM,
            "two operations write tensor %ld", views[RESULT].uid);
    fusion->operations[fusion->operation_count++] = operation;
    return CUDNN_STATUS_SUCCESS;
}

const Operation *fusion_producer(const Fusion *fusion, int tensor)
{
    for (int i = 0; i < fusion->operation_count; i++)
        if (fusion->operations[i].tensors[RESULT] == tensor)
            return &fusion->operations[i];
    return NULL;
}

int fusion_last_reader(const Fusion *fusion, int tensor)
{
    for (int i = fusion->operation_count - 1; i >= 0; i--)
        for (Slot slot = FIRST; slot < SLOTS; slot++)
            if (fusion->operations[i].tensors[slot] == tensor)
                return i;
    return -1;
}

/* Whether the operation needs no more than the first `done` give. */
static bool is_ready(const Fusion *fusion, const Operation *operation, int done)
{
    for (Slot slot = FIRST; slot < SLOTS; slot++) {
        const Operation *producer = fusion_producer(fusion, operation->tensors[slot]);
        if (producer && producer >= fusion->operations + done)
            return false;
    }
    return true;
}

cudnnStatus_t fusion_sort(Fusion *fusion)
{
    for (int tensor = 1; tensor <= fusion->tensor_count; tensor++) {
        const View *view = &fusion->tensors[tensor];
        REQUIRE(view->place != VIRTUAL || fusion_producer(fusion, tensor), CUDNN_STATUS_BAD_PARAM,
                "no operation writes virtual tensor %ld", view->uid);
        REQUIRE(view->place != VIRTUAL || fusion_last_reader(fusion, tensor) >= 0,
                CUDNN_STATUS_BAD_PARAM, "no operation reads virtual tensor %ld", view->uid);
    }
    Operation *operations = fusion->operations;
    for (int done = 0; done < fusion->operation_count; done++) {
        int next = done;
        while (next < fusion->operation_count && !is_ready(fusion, &operations[next], done))
            next++;
        REQUIRE(next < fusion->operation_count, CUDNN_STATUS_BAD_PARAM, "the graph has a cycle");
        Operation ready = operations[next];
        operations[next] = operations[done];
        operations[done] = ready;
    }
    return CUDNN_STATUS_SUCCESS;
}
