/* A static graph of operators over one micro-batch, in the order that they run. */
#pragma once

#include "base/arena.h"
#include "base/batch.h"
#include "kernels/backend.h"

typedef struct Graph Graph;
typedef struct Node Node;

/* The buffers of device memory that a graph's tensors lie in. */
typedef enum Region {
    REGION_ARENA, /* activations and their gradients, placed by pass_plan_memory */
    REGION_BATCH,
    REGION_CONSTANTS,
    REGION_FROZEN, /* weights that are not trained */
    REGION_WEIGHTS,
    REGION_FROZEN_LOW_PRECISION, /* their 16-bit copies: see low_precision_copy.h */
    REGION_LOW_PRECISION,
    REGION_GRADIENTS, /* laid out as the weights are, from the start of the arena */
    REGION_STATS,     /* step statistics: metrics, then BatchNorm's */
    REGION_RUNNING,   /* running statistics, laid out as REGION_STATS is */
    REGION_STATE,     /* the StepState, which has the loss scale */
    REGION_CACHE,     /* keys and values, while generating */
    REGION_COUNT,
} Region;

typedef struct Value {
    int id;
    const char *name; /* NULL in the arena */
    Shape shape;
    Region region;
    int64_t offset; /* in bytes */
    Node *producer;
    struct Value *gradient; /* set by pass_differentiate */
} Value;

/* All that the passes know of an operator. */
typedef struct Op {
    const char *name; /* NULL for the kernel's */
    KernelId kernel;
    bool is_view; /* no kernel: the output is the input's memory under another shape */

    /* Refuses inputs that a recipe can get wrong. NULL if there are none. */
    bool (*check)(const Node *node, Error *err);
    /* Gives the outputs' shapes; those left at rank 0 do not exist. */
    void (*infer)(Shape out[], const Node *node);
    /* Adds nodes for the inputs' gradients, from that of the first output. It need not ask which
     * are wanted: pass_prune removes the rest. NULL where no gradient flows. */
    void (*gradient)(Value *dx[], Graph *graph, const Node *node, Value *dy);
    /* gradient() adds into in[0]->gradient (beta = 1), so dx[0] is already the total. */
    bool accumulates;
    /* Fuses `next`, the only reader of this node's first output, into the node if it can. */
    bool (*fuse)(Node *node, const Node *next);
    /* Whether it is one light pass, over inputs that its gradient keeps anyway. NULL for never. */
    bool (*is_cheap)(const Node *node);
    /* FLOPs of matmuls and convolutions alone, as usually quoted. NULL for none. */
    double (*flops)(const Node *node);
    /* The same without a text micro-batch's padding. NULL where that changes nothing. */
    double (*needed_flops)(const Node *node, const Occupancy *occupancy);
    /* The parameters, in words. NULL for none. */
    ShortText (*describe)(const Node *node);

    bool mixes_types; /* it reads each input in the type that it has, so autocast casts none */
    unsigned autocast_inputs;         /* those that autocast lowers; the others are f32 */
    unsigned autocast_base_inputs;    /* it lowers these too, if they are LoRA's base */
    unsigned overwrites[MAX_OUTPUTS]; /* for each output, the inputs whose memory it may take */
    unsigned optional_outputs;        /* those that the kernel can leave out */
} Op;

struct Node {
    const Op *op;
    void *parameters;      /* the kernel's */
    Value *in[MAX_INPUTS]; /* NULL where absent, as in a Call */
    Value *out[MAX_OUTPUTS];
    Shape result;      /* of the first output, for operators whose inputs do not determine it */
    const char *scope; /* the layer that it belongs to */
    int segment;       /* above 0: the run of nodes that pass_recompute computes again with it */
    const char *label; /* the operator's name, and the names of those fused into it */
    const Graph *graph;
};

struct Graph {
    Arena *arena;
    Node **nodes;
    int node_count;
    Value **values;
    int value_count;
    Node *loss;
    int forward_nodes; /* set by pass_differentiate, for pass_recompute */
    bool tf32;
    bool has_lora;            /* so that frozen weights need no fp32 original */
    bool saves_traffic;       /* see Backend */
    int64_t arena_bytes;      /* set by pass_plan_memory, as is the next */
    int64_t activation_bytes; /* the most that is alive there at once, without weights' gradients */

    /* These two are given to new nodes. */
    const char *scope;
    int segment;
    /* After a failure, adding nodes does nothing and gives NULL values, so that a builder checks
     * once for a run of calls. */
    bool failed;
    Error error;
};

Graph *graph_new(Arena *arena);

/* A tensor that lies outside the arena, and that no node computes. */
Value *graph_input(Graph *graph, const char *name, Shape shape, Region region, int64_t offset);

/* Moves a value out of the arena. Does nothing to the NULL of a failed graph. */
void value_place(Value *value, const char *name, Region region, int64_t offset);

/* Appends a copy of `node` and infers its outputs. */
Node *graph_add(Graph *graph, Node node);

/* Gives new nodes this node's scope and segment. */
void graph_follow(Graph *graph, const Node *node);

/* Gives a node the outputs that its operator now infers, keeping the values that it has. */
void graph_infer(Graph *graph, Node *node);

/* Closes the gaps that a pass left as NULL nodes. */
void graph_compact(Graph *graph);

/* How many inputs of nodes each value is, by its id. */
int *graph_count_readers(const Graph *graph);

double graph_flops(const Graph *graph, Range nodes);
double node_needed_flops(const Node *node, const Occupancy *occupancy);

/* The calls for a run of nodes, given each region's device address. `calls` has room for one per
 * node. Returns how many there are. */
int graph_calls(Call *calls, const Graph *graph, Range nodes, void *const regions[REGION_COUNT]);

/* A copy of a parameter struct that lasts as long as the graph. */
#define GRAPH_KEEP(graph, parameters) arena_copy((graph)->arena, &(parameters), sizeof(parameters))

/* For Op.infer: one output, shaped as the first input; as Node.result, but with the first input's
 * type; or just as Node.result. */
void infer_like_input(Shape out[], const Node *node);
void infer_given(Shape out[], const Node *node);
void infer_result(Shape out[], const Node *node);
