/* The top of a recipe, and its `train` section. */
#include "train/job/job.h"

#include "model/lora.h"

const char *const precision_names[] = {[PRECISION_FP32] = "fp32",
                                       [PRECISION_TF32] = "tf32",
                                       [PRECISION_BF16] = "bf16",
                                       [PRECISION_FP16] = "fp16",
                                       [PRECISION_AUTO] = "auto",
                                       [PRECISION_MIXED] = "mixed",
                                       NULL};

static const Field train_fields[] = {
    {FIELD(TrainSettings, duration),
     .known_as = "epochs num_epochs num_train_epochs max_epochs steps max_steps", .required = true,
     .help = "How long to train. An epoch drops the samples that do not fill a global batch. "
             "Tokens are turned into steps by the mean length of a sample."},
    {FIELD(TrainSettings, precision), .known_as = "amp fp16 bf16 mixed_precision",
     .default_text = "auto", .choices = precision_names,
     .help = "The arithmetic of the forward and backward passes. tf32, on GPUs, rounds the inputs "
             "of matmuls. bf16 and fp16 keep fp32 master weights, and sum in fp32; fp16 scales "
             "the loss. auto is tf32 where the devices have it. mixed is bf16 where they have it "
             "natively, and fp16 on other GPUs. Elsewhere both are fp32."},
    {FIELD(TrainSettings, clip_norm), .known_as = "max_grad_norm grad_clip gradient_clip_val",
     .default_text = "off", .word = "off", .min = {OPEN, 0},
     .help = "The largest norm of a step's gradient; a larger one is scaled down to it."},
    {FIELD(TrainSettings, ema), .known_as = "ema_decay model_ema model_ema_decay",
     .min = {CLOSED, 0}, .max = {OPEN, 1},
     .help = "The decay of a moving average of the weights, such as 0.999; 0 keeps none. The "
             "average is then what is validated, saved and exported. The decay warms up from 0."},
    {FIELD(TrainSettings, patience), .known_as = "early_stopping early_stopping_patience",
     .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX},
     .help = "Early stopping: the run finishes after this many validations in a row that do not "
             "improve on the best one, by best_by."},
    {FIELD(TrainSettings, eval_every), .result_neutral = true, .neutral_unless = "patience",
     .default_text = "1 epoch", .word = "never",
     .help = "How often to evaluate on data.valid. The final weights are always evaluated."},
    {FIELD(TrainSettings, checkpoint_every), .result_neutral = true, .default_text = "1 epoch",
     .word = "never",
     .help = "How often to save a checkpoint. The last step is saved too, unless this is never."},
    {FIELD(TrainSettings, checkpoint_minutes), .result_neutral = true, .default_text = "10",
     .word = "never", .min = {OPEN, 0},
     .help = "A checkpoint is also saved when this long has passed since the last one, unless "
             "checkpoint_every is never."},
    {FIELD(TrainSettings, keep_checkpoints), .result_neutral = true, .default_text = "2",
     .min = {CLOSED, 0},
     .help = "How many of the newest checkpoints to keep. With 0, there is one until the run is "
             "over, and then none. That is the default in a sweep."},
    {FIELD(TrainSettings, log_every), .result_neutral = true, .default_text = "10 steps",
     .word = "never",
     .help = "How often a step goes into metrics.jsonl. The first and the last always do."},
    {FIELD(TrainSettings, best_by), .result_neutral = true, .neutral_unless = "patience",
     .default_text = "loss", .choices = metric_names,
     .help = "The validation metric that picks best.safetensors and ranks a sweep. It must be one "
             "that the task has."},
};

static const Section train_section = {"train", "How long to train, and what to record.",
                                      SECTION(TrainSettings, train_fields)};

static const Field recipe_fields[] = {
    {FIELD(Recipe, task), .default_text = "auto", .choices = task_names,
     .help = "What the model learns, which decides its targets, loss, metrics and predictions. "
             "auto is the usual task of model.type, or the one that loss.type implies."},
    {FIELD(Recipe, seed), .default_text = "0", .min = {CLOSED, 0},
     .help = "Decides the starting weights, shuffling, augmentation, masking and dropout."},
    {FIELD(Recipe, data), .required = true, .section = &data_section},
    {FIELD(Recipe, model), .required = true, .section = &model_section},
    {FIELD(Recipe, loss), .section = &loss_section},
    {FIELD(Recipe, batch), .section = &batch_section},
    {FIELD(Recipe, optimizer), .section = &optimizer_section},
    {FIELD(Recipe, lr), .section = &lr_section},
    {FIELD(Recipe, train), .required = true, .section = &train_section},
    {FIELD(Recipe, parallel), .result_neutral = true, .section = &parallel_section},
};

static const char *unsuited_keys(Arena *arena, const Item *map)
{
    const Recipe *recipe = settings_read_choices(arena, &recipe_section, map);
    const Task *task = recipe ? tasks[recipe->task] : NULL;
    const ModelSettings *model =
        settings_read_choices(arena, &model_section, item_find(map, "model"));
    const LossSettings *loss = settings_read_choices(arena, &loss_section, item_find(map, "loss"));
    const DataSettings *data = settings_read_choices(arena, &data_section, item_find(map, "data"));
    if (!task && model && loss && data)
        task = task_infer(model, loss, data);
    return task ? task_unsuited_keys(arena, task) : NULL;
}

const Section recipe_section = {"recipe", "A Lockstep training run.",
                                SECTION(Recipe, recipe_fields), .unsuited_keys = unsuited_keys};

/* The defaults of PyTorch's AdamW and of transformers' Trainer, and QLoRA's rate. SGD has none that
 * suits most models. */
static bool resolve_rate(Recipe *recipe, Error *err)
{
    if (recipe->lr.base != SETTING_AUTO)
        return true;
    if (!optimizer_kind(&recipe->optimizer)->is_adaptive)
        return settings_refuse(err, &recipe->lr.origin, "base",
                               "this optimizer has no default rate; give one, such as 0.1");
    const ModelSettings *model = &recipe->model;
    recipe->lr.base = model->lora.rank ? 2e-4 : model->weights.text ? 5e-5 : 1e-3;
    return true;
}

bool recipe_read(Recipe *recipe, const Item *document, Arena *arena, Error *err)
{
    if (!settings_read(recipe, &recipe_section, document, "", arena, err) ||
        !lora_resolve(&recipe->model, err) || !resolve_rate(recipe, err))
        return false;
    return task_resolve(&recipe->task, &recipe->loss, &recipe->model, &recipe->data,
                        &recipe->origin, arena, err);
}
