/* A model of images or vectors as one ONNX file, whose metadata says how to use it. */
#include "cli/export/exporter.h"

#include "cli/export/onnx/translate.h"
#include "cli/show/output.h"
#include "data/sources/resize.h"
#include "data/table/features.h"

static bool check(const Job *job, Error *err)
{
    if (model_family(&job->recipe.model)->input == INPUT_TOKENS)
        return refuse(
            err, "--for onnx is for models of images and tables, and this one takes text; "
                 "leave out --for, and convert that export with PyTorch or Hugging Face's Optimum");
    return onnx_check_size(job->model.parameters * (int64_t)sizeof(float), err);
}

/* Where the model learnt standardised targets, gives its outputs their own units again. */
static const char *restore_units(OnnxModel *onnx, const char *outputs, Features targets)
{
    float *means = ARENA_NEW(onnx->arena, float, targets.count);
    float *stds = ARENA_NEW(onnx->arena, float, targets.count);
    for (int i = 0; i < targets.count; i++) {
        means[i] = (float)targets.items[i].mean;
        stds[i] = (float)targets.items[i].std;
    }
    outputs = onnx_binary(onnx, "Mul", outputs, onnx_floats(onnx, stds, targets.count));
    return onnx_binary(onnx, "Add", outputs, onnx_floats(onnx, means, targets.count));
}

static bool add_output(OnnxModel *onnx, const char *outputs, const WeightsMeta *meta, Error *err)
{
    Encoding encoding = {0};
    if (meta->features && !encoding_parse(&encoding, onnx->arena, meta->features, err))
        return false;
    onnx->scope = "output";
    if (encoding.targets.count == meta->outputs)
        outputs = restore_units(onnx, outputs, encoding.targets);
    onnx_node(onnx, (OnnxNode){"Identity", {outputs}, .out = "output"});
    onnx_declare_output(onnx, "output", SHAPE(TYPE_F32, 1, meta->outputs));
    return true;
}

/* Under the names of the `data` keys. */
static json_t *describe_preprocessing(const WeightsMeta *meta)
{
    if (meta->features) {
        json_auto_t *encoding = json_loads(meta->features, 0, NULL);
        return json_pack("{s:O}", "features", json_member(encoding, "inputs"));
    }
    Shape input = meta->input;
    int64_t channels = shape_columns(input);
    int64_t wide_bits = meta->bit_depth ? meta->bit_depth : FULL_BIT_DEPTH;
    int64_t bits = input.type == TYPE_U8 ? 8 : wide_bits;
    bool is_image = input.rank == 3;
    bool reads_files = meta->resize != NULL;
    const JsonMember members[] = {
        {"size", is_image ? json_integers(input.dims, 2) : NULL},
        {"channels", is_image ? json_integer(channels) : NULL},
        {"resize", reads_files ? json_string(meta->resize) : NULL},
        {"crop_fraction", reads_files ? json_real(meta->crop_fraction) : NULL},
        {"interpolation", reads_files ? json_string(meta->interpolation) : NULL},
        {"bit_depth", input.type == TYPE_F32 ? NULL : json_integer(bits)},
        {"mean", weights_meta_per_channel(meta->mean, channels)},
        {"std", weights_meta_per_channel(meta->std, channels)},
    };
    return json_members(members, COUNT_OF(members));
}

static void add_metadata(OnnxModel *onnx, const Job *job)
{
    Arena *arena = onnx->arena;
    const WeightsMeta *meta = &job->model.meta;
    onnx_add_metadata(onnx, "task", job->task->name);
    json_auto_t *preprocessing = describe_preprocessing(meta);
    onnx_add_metadata(onnx, "preprocessing", json_exact_text(arena, preprocessing));
    json_auto_t *names = class_names_json(arena, meta);
    if (names)
        onnx_add_metadata(onnx, "class_names", json_exact_text(arena, names));
}

static bool export(Staging *staging, const ExportRequest *request, Error *err)
{
    const Model *model = &request->job->model;
    ScratchArena arena = {0};
    OnnxModel onnx = onnx_start(&arena);
    const char *outputs;
    if (!onnx_translate(&outputs, &onnx, model, request->snapshot, err) ||
        !add_output(&onnx, outputs, &model->meta, err))
        return false;
    add_metadata(&onnx, request->job);
    if (!onnx_save(&onnx, folder_file(&arena, staging->path, FILE_ONNX), err) ||
        !staging_publish(staging, FILE_ONNX, err))
        return false;
    Shape sample = model->meta.input;
    if (sample.rank == 3)
        sample = SHAPE(sample.type, sample.dims[2], sample.dims[0], sample.dims[1]);
    printf("wrote %s in %s, for ONNX opset %d\n", FILE_ONNX, staging->out, ONNX_OPSET);
    printf("input: float32, any number of samples of %s, prepared as its metadata says\n",
           shape_text(sample).text);
    return true;
}

const Exporter onnx_exporter = {"onnx", .check = check, .export = export};
