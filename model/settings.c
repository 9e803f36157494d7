#include "model/settings.h"

#include "model/families/layers.h"

const char *const model_types[] = {"layers", "resnet", "mobilenet_v2", "mnasnet", "roberta",
                                   "gpt2",   NULL};
const char *const resnet_depths[] = {[DEPTH_18] = "18", [DEPTH_34] = "34", [DEPTH_50] = "50", NULL};
static const char *const stems[] = {[STEM_IMAGENET] = "imagenet", [STEM_SMALL] = "small", NULL};
static const char *const activations[] = {"gelu", "gelu_new", "gelu_pytorch_tanh",
                                          "relu", "silu",     NULL};

#define COUNT_UP_TO(most) .min = {CLOSED, 1}, .max = {CLOSED, most}
#define RATE .min = {CLOSED, 0}, .max = {OPEN, 1}
#define EPSILON .min = {CLOSED, 1e-30}, .max = {CLOSED, 1}

enum { MAX_BLOCKS = 256, MAX_WIDTH = 1 << 15, MAX_HEADS = 1 << 10, MAX_INNER = 1 << 18 };

static const Field fields[] = {
    {FIELD(ModelSettings, type), .default_text = "layers", .choices = model_types,
     .help = "A list of layers, or a family with the structure, names and starting values that it "
             "has in torchvision or transformers. Without this key and layers, model.weights "
             "bring their own."},
    {FIELD(ModelSettings, layers), .required = true, .variants = layer_kinds, .only = "layers",
     .help = "The layers in order. Each infers its input's size, and the last gives one score for "
             "each class."},
    {FIELD(ModelSettings, depth), .default_text = "18", .choices = resnet_depths, .only = "resnet",
     .help = "The number of layers."},
    {FIELD(ModelSettings, stem), .default_text = "imagenet", .choices = stems, .only = "resnet",
     .help = "imagenet is a 7x7 convolution and a max-pool, each with stride 2. small, for images "
             "such as CIFAR's, is a 3x3 convolution with stride 1."},
    {FIELD(ModelSettings, width), .default_text = "1", .min = {OPEN, 0},
     .max = {CLOSED, MAX_WIDTH_FACTOR}, .only = "mobilenet_v2 mnasnet",
     .help = "What the numbers of channels are multiplied by."},
    {FIELD(ModelSettings, dropout), .default_text = "0.2", .min = {CLOSED, 0}, .max = {OPEN, 1},
     .only = "mobilenet_v2 mnasnet", .help = "The rate of dropout before the head."},
    {FIELD(ModelSettings, classes), .min = {CLOSED, 1}, .max = {CLOSED, INT32_MAX},
     .only = "resnet mobilenet_v2 mnasnet",
     .help = "The head's outputs; by default, as many as the data has classes."},
    {FIELD(ModelSettings, vocab_size), .min = {CLOSED, 8}, .max = {CLOSED, 1 << 21},
     .only = "roberta gpt2",
     .help = "The rows of the table of tokens, and the size of a tokenizer that is trained. By "
             "default it is the tokenizer's size, or else 50,265 for roberta and 50,257 for gpt2."},
    {FIELD(ModelSettings, initializer_range), .default_text = "0.02", .min = {CLOSED, 0},
     .max = {CLOSED, 10}, .only = "roberta gpt2", .help = "The deviation of the starting weights."},
    {FIELD(ModelSettings, num_hidden_layers), .default_text = "12", COUNT_UP_TO(MAX_BLOCKS),
     .only = "roberta", .help = "The number of blocks."},
    {FIELD(ModelSettings, hidden_size), .default_text = "768", COUNT_UP_TO(MAX_WIDTH),
     .only = "roberta", .help = "The width."},
    {FIELD(ModelSettings, num_attention_heads), .default_text = "12", COUNT_UP_TO(MAX_HEADS),
     .only = "roberta", .help = "The heads of attention, which must divide the width."},
    {FIELD(ModelSettings, intermediate_size), .default_text = "3072", COUNT_UP_TO(MAX_INNER),
     .only = "roberta", .help = "The width within a feed-forward layer."},
    {FIELD(ModelSettings, max_position_embeddings), .default_text = "512",
     COUNT_UP_TO(MAX_SEQUENCE), .only = "roberta",
     .help = "The rows of the table of positions. Those up to pad_token_id hold no token, so 512 "
             "hold 510."},
    {FIELD(ModelSettings, type_vocab_size), .default_text = "2", COUNT_UP_TO(1024),
     .only = "roberta", .help = "The rows of the table of token types. Every token has the first."},
    {FIELD(ModelSettings, pad_token_id), .default_text = "1", .min = {CLOSED, 0},
     .max = {CLOSED, MAX_SEQUENCE}, .only = "roberta",
     .help = "The id of the tokenizer's padding token."},
    {FIELD(ModelSettings, hidden_act), .default_text = "gelu", .choices = activations,
     .only = "roberta",
     .help = "The feed-forward layers' activation. gelu is the exact one, and the next two its "
             "tanh form."},
    {FIELD(ModelSettings, hidden_dropout_prob), .default_text = "0.1", RATE, .only = "roberta",
     .help = "The rate of dropout after the embeddings and before each residual sum."},
    {FIELD(ModelSettings, attention_probs_dropout_prob), .default_text = "0.1", RATE,
     .only = "roberta", .help = "The rate of dropout within attention."},
    {FIELD(ModelSettings, layer_norm_eps), .default_text = "1e-12", EPSILON, .only = "roberta",
     .help = "What layer norms add to the variance."},
    {FIELD(ModelSettings, n_layer), .default_text = "12", COUNT_UP_TO(MAX_BLOCKS), .only = "gpt2",
     .help = "The number of blocks."},
    {FIELD(ModelSettings, n_embd), .default_text = "768", COUNT_UP_TO(MAX_WIDTH), .only = "gpt2",
     .help = "The width."},
    {FIELD(ModelSettings, n_head), .default_text = "12", COUNT_UP_TO(MAX_HEADS), .only = "gpt2",
     .help = "The heads of attention, which must divide the width."},
    {FIELD(ModelSettings, n_inner), COUNT_UP_TO(MAX_INNER), .only = "gpt2",
     .help = "The width within a feed-forward layer; by default, four times n_embd."},
    {FIELD(ModelSettings, n_positions), .default_text = "1024", COUNT_UP_TO(MAX_SEQUENCE),
     .only = "gpt2", .help = "The rows of the table of positions, and so the longest sequence."},
    {FIELD(ModelSettings, activation_function), .default_text = "gelu_new", .choices = activations,
     .only = "gpt2",
     .help = "The feed-forward layers' activation. gelu is the exact one, and the next two its "
             "tanh form."},
    {FIELD(ModelSettings, embd_pdrop), .default_text = "0.1", RATE, .only = "gpt2",
     .help = "The rate of dropout after the embeddings."},
    {FIELD(ModelSettings, resid_pdrop), .default_text = "0.1", RATE, .only = "gpt2",
     .help = "The rate of dropout before each residual sum."},
    {FIELD(ModelSettings, attn_pdrop), .default_text = "0.1", RATE, .only = "gpt2",
     .help = "The rate of dropout within attention."},
    {FIELD(ModelSettings, layer_norm_epsilon), .default_text = "1e-5", EPSILON, .only = "gpt2",
     .help = "What layer norms add to the variance."},
    {FIELD(ModelSettings, recompute), .default_text = "false", .result_neutral = true,
     .known_as = "gradient_checkpointing", .only = "roberta gpt2",
     .help = "Whether each block's forward pass is computed again for its gradient, so that one "
             "block's activations are held at a time. It costs up to a third more time, and "
             "changes no bit."},
    {FIELD(ModelSettings, weights), .known_as = "pretrained checkpoint", .result_neutral = true,
     .help =
         "A safetensors file to start from, or a folder with a model.safetensors or its shards, "
         "in the names of PyTorch, torchvision, timm or transformers. The model's sizes, and "
         "the preprocessing or tokenizer, come from there unless they are stated. A head for "
         "other classes is made anew. Without this key, all weights start from the seed."},
    {FIELD(ModelSettings, discard),
     .help = "Globs of the tensors of `weights` that are not loaded: \"fc.*\" gives a new head. "
             "Any other weight that the model would leave unused is an error."},
    {FIELD(ModelSettings, freeze),
     .help = "Globs of the weights that are not trained, such as \"layer1.*\", or \"!(fc.*)\" for "
             "all but the head. A BatchNorm whose weight is frozen keeps and uses its statistics."},
};

const Section model_section = {"model", "What is trained.", SECTION(ModelSettings, fields)};

bool model_names_only_weights(Path *weights, const Item *model, Arena *arena)
{
    const Item *path = item_find(model, "weights");
    if (!item_given(path) || item_given(item_find(model, "type")) ||
        item_given(item_find(model, "layers")))
        return false;
    return field_path.read(weights, section_find(&model_section, "weights"), path, "", arena,
                           &(Error){0});
}

void model_supply_type(Item *model, Arena *arena, const char *type, const char *file)
{
    /* In the lowest layer, so that a key of another family is an error and no leftover. */
    Item *item = item_scalar(arena, type);
    item->place = (SourcePosition){.file = file};
    item_put(arena, model, "type", item);
}

TextFormat model_text_format(const ModelSettings *settings)
{
    if (settings->type == MODEL_GPT2)
        return (TextFormat){OBJECTIVE_CAUSAL, settings->n_positions, .padding_id = NO_TOKEN};
    if (settings->type != MODEL_ROBERTA)
        return (TextFormat){0};
    return (TextFormat){OBJECTIVE_MASKED,
                        settings->max_position_embeddings - settings->pad_token_id - 1,
                        .padding_id = (int32_t)settings->pad_token_id};
}

int64_t model_usual_vocabulary(const ModelSettings *settings)
{
    return settings->type == MODEL_ROBERTA ? 50265 : 50257;
}
