/* A recipe, and everything that follows from it before the first step. */
#pragma once

#include "data/sources/source.h"
#include "model/optim/optimizer.h"
#include "model/optim/schedule.h"
#include "train/job/placement.h"
#include "train/tasks/task.h"

#define FILE_DATA "data.json" /* in a run folder once the run has begun */

/* Choices of train.precision that job_place replaces with a Precision. */
enum { PRECISION_AUTO = PRECISION_FP16 + 1, PRECISION_MIXED };

typedef struct TrainSettings {
    Origin origin;
    Duration duration;
    Choice precision;
    double clip_norm;
    double ema;       /* 0 for none */
    int64_t patience; /* likewise */
    Duration eval_every;
    Duration checkpoint_every;
    double checkpoint_minutes;
    int64_t keep_checkpoints;
    Duration log_every;
    Choice best_by; /* in all_metrics */
} TrainSettings;

typedef struct Recipe {
    Origin origin;
    Choice task; /* in task_names; never auto after recipe_read */
    int64_t seed;
    DataSettings data;
    ModelSettings model;
    LossSettings loss;
    BatchSettings batch;
    OptimizerSettings optimizer;
    LrSettings lr;
    TrainSettings train;
    ParallelSettings parallel;
} Recipe;

extern const Section recipe_section;
extern const char *const precision_names[];

/* Reads a recipe's settings, and settles its task and the loss that the task implies. */
bool recipe_read(Recipe *recipe, const Item *document, Arena *arena, Error *err);

/* Parts point at each other, so a job is not copied. Once open, it is read-only. */
typedef struct Job {
    Arena arena;
    Warnings warnings;
    Notes notes;                   /* beside those of the data */
    Notes first_notes;             /* which head the plan */
    ProcessGroup *group;           /* this process's, if it is one rank among others */
    bool planning;                 /* for any machine, not to run on this one */
    const EvalRequest *evaluating; /* a split, with no training to find memory for */
    bool predicting;               /* with trained weights, on one device */
    bool forward_only;             /* it predicts nothing, but exports: see ModelRequest */
    bool skips_base;               /* it exports LoRA's adapters alone */
    bool is_pretrained;            /* it evaluates or predicts with model.weights, and has no run */
    bool has_sweep;                /* its recipe has that section, which it leaves aside */
    bool repeats_run; /* its recipe is a run folder's, which no stricter check may lock away */
    bool in_sweep;    /* likewise a trial's, of a sweep that has its folder */
    bool tracing;     /* keeps a timeline of the steps */
    bool profiling;   /* times each call of a step */
    const char *source_fingerprint;        /* Lockstep's own, which all ranks must share */
    void (*abandon)(const Error *failure); /* ends the process, when a thread is stuck */
    void (*warn)(const char *message);     /* at once, from any thread */
    void (*report_work)(const char *message);
    const char *saved_tokenizer; /* a run's own copy, which takes the place of data.tokenizer */
    const Recipe *saved_recipe;  /* of the run that this job continues or scores; or NULL */
    const char *saved_folder;    /* of that run; or NULL */
    void (*show_stage)(const char *stage, const Graph *graph);

    Recipe recipe;
    const Task *task;
    bool batch_grows_with_devices; /* it was given as batch.per_device */
    bool micro_is_default;         /* the recipe states neither batch.micro nor that */
    bool inherits_pixel_scale;     /* from model.weights that were trained on pixels in 0..1 */
    Placement placement;

    Dataset *dataset;
    bool borrows_dataset; /* from a job with the same job_data_key, which outlives this one */
    int64_t held_bytes;   /* by this process once the job was open: mostly the data */
    Model model;
    Optimizer optimizer;
    Timeline timeline;
    Schedule schedule;
    /* In steps; 0 for never. */
    int64_t eval_every;
    int64_t checkpoint_every;
    int64_t log_every;
    int64_t pause_step; /* after which to save, validate and stop; the schedule is not shortened */
} Job;

/* Whether its recipe was accepted before, perhaps by an earlier release. */
static inline bool job_was_accepted(const Job *job)
{
    return job->saved_recipe || job->repeats_run || job->in_sweep;
}

/* Reads the settings and chooses the devices, which takes no time. `job` starts zeroed, and
 * `document` lives in its arena. */
bool job_place(Job *job, const Item *document, Error *err);
/* Of all that decides which data a placed job opens. */
uint64_t job_data_key(Job *job);
/* Then reads the data, unless it is borrowed, and compiles the model. */
bool job_open(Job *job, Error *err);
/* Or, when predicting: compiles the model that weights of this WeightsMeta belong to, and opens any
 * images or arrays to label as the test split. */
bool job_open_trained(Job *job, const WeightsMeta *meta, Texts paths, Error *err);
void job_free(Job *job);

/* The settings that decide how much memory a model needs. */
typedef struct Variation {
    int64_t micro;
    int64_t norm_group;
    bool recompute;
    int devices; /* may differ only for a job on one host */
    int streams;
} Variation;

/* The one that changes nothing. */
Variation job_variation(const Job *job);

/* Compiles an open job's model again, to learn its sizes. The variant borrows from the job, and
 * owns only its arena, even after a failure. */
bool job_vary(Job *variant, const Job *job, Variation variation, Error *err);

/* The resolved recipe as YAML, as a run folder holds it. */
const char *job_recipe_text(Arena *arena, const Job *job);

/* The loader's threads on this host, for all its devices together. */
int64_t job_host_workers(const Job *job);

/* The training graph of a micro-batch; for text, of one with samples of the mean length. */
const Graph *job_usual_graph(const Job *job);

/* What decides how its cores are best divided. The job is open. */
Workload job_workload(const Job *job);

/* The micro-batches of a step that a rank computes. */
Range job_micro_batches(const Job *job, int rank);
/* How many of them it computes at once, which is a round; and the rounds of a step. */
int job_streams(const Job *job);
int64_t job_rounds(const Job *job);

/* So many of something, under its name in JSON. */
typedef struct Count {
    const char *name;
    int64_t amount;
} Count;

/* What a run has trained on: samples, and then any parts that its source counts. Gives how many. */
enum { MAX_COUNTS = 2 };
int job_counts(Count counts[MAX_COUNTS], const Job *job, const StepState *state);

/* The kind and the size of what an evaluation of this split keeps, without the arrays. The count is
 * 0 for a language model, and past MAX_PREDICTED_OUTPUTS. */
Predictions job_predictions(const Job *job, Split split);

/* Of the vector through which ranks send those to rank 0, a piece at a time. */
static inline int64_t job_gather_bytes(const Job *job)
{
    return job->placement.devices > 1 && job->task->targets->label_kind ? 256 << 10 : 0;
}

/* Refuses a split that is past that limit. `use` is what needs its predictions: "auroc". */
bool job_check_predictions(const Job *job, Split split, const char *use, Error *err);

/* Whether its evaluations have this metric. The job is open. */
bool job_reports(const Job *job, const Metric *metric);

/* Whether the device gives this job the bits that every such device does, in any build. */
static inline bool job_is_portable(const Job *job, const Device *device)
{
    bool has_bf16 = job->recipe.train.precision == PRECISION_BF16;
    return device->portable_f32 && (!has_bf16 || device->portable_bf16);
}

static inline const Metric *job_best_by(const Job *job)
{
    return all_metrics[job->recipe.train.best_by];
}

/* Whether the run stops after this step, short of its end. */
static inline bool job_pauses(const Job *job, int64_t step)
{
    return job->pause_step && step >= job->pause_step && step < job->timeline.steps;
}

/* Whether something that happens every `period` steps is due after step `step`. */
static inline bool is_due(int64_t step, int64_t period)
{
    return period && step % period == 0;
}
