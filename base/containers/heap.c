#include "base/containers/heap.h"

#include "base/containers/reserve.h"

static bool precedes(Priority a, Priority b)
{
    return a.major < b.major || (a.major == b.major && a.minor < b.minor);
}

bool heap_push(Heap *heap, Priority item, Error *err)
{
    if (!RESERVE(heap->items, heap->capacity, heap->count + 1, err))
        return false;
    size_t at = heap->count++;
    for (; at && precedes(item, heap->items[(at - 1) / 2]); at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = item;
    return true;
}

Priority heap_pop(Heap *heap)
{
    Priority *items = heap->items;
    Priority first = items[0], last = items[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && precedes(items[child + 1], items[child]);
        if (!precedes(items[child], last))
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return first;
}
