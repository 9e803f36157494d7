#include "cli/show/plan_text.h"

#include "cli/show/output.h"
#include "train/job/memory_check.h"

#include <ctype.h>
#include <inttypes.h>

double plan_sample_flops(const Job *job)
{
    const Graph *graph = job_usual_graph(job);
    return graph_flops(graph, (Range){0, graph->node_count}) / (double)job->recipe.batch.micro;
}

static void print_batch(FILE *out, const BatchSettings *batch)
{
    fprintf(out, "batch    %s a step, as %s of %s", counted(batch->global, "sample").text,
            counted(batch_micro_batches(batch), "micro-batch").text, count_text(batch->micro).text);
    if (batch->norm_group != batch->micro)
        fprintf(out, ", normalised in groups of %" PRId64, batch->norm_group);
    fputc('\n', out);
}

static void print_rate(FILE *out, const Schedule *schedule)
{
    fprintf(out, "lr       peak %g (%s); ", schedule->peak, schedule->derivation);
    if (schedule->warmup_steps)
        fprintf(out, "%s of warm-up, then ", counted(schedule->warmup_steps, "step").text);
    fputs(schedule->decay, out);
    const Rewarm *rewarm = &schedule->settings->rewarm;
    if (rewarm->steps > 1)
        fprintf(out, "; %s of warm-up again after step %s", counted(rewarm->steps, "step").text,
                count_text(rewarm->after).text);
    fputc('\n', out);
}

static void print_devices(FILE *out, const Job *job)
{
    const Placement *placement = &job->placement;
    int64_t most = job_micro_batches(job, 0).count;
    int64_t fewest = job_micro_batches(job, placement->devices - 1).count;
    fprintf(out, "backend  %s (%s)\n", placement->backend->name, placement->reason);
    fprintf(out, "devices  %s as %s, summed by %s; ",
            counted(placement->devices, placement->backend->device_noun).text,
            placement_mode(placement), placement->transport->name);
    if (fewest != most)
        fprintf(out, "%" PRId64 " or ", fewest);
    fprintf(out, "%s and %s each\n", counted(most, "micro-batch").text,
            bytes_text(memory_device_bytes(job, true)).text);
    if (job_streams(job) > 1)
        fprintf(out, "streams  %d micro-batches at once on each device\n", job_streams(job));
    if (placement->backend->devices_are_threads)
        fprintf(out, "threads  %d for each device, on %s\n", placement->threads,
                counted(placement->host_cores, "usable core").text);
}

void plan_print(FILE *out, const Job *job)
{
    const Timeline *timeline = &job->timeline;
    const DatasetInfo *data = dataset_info(job->dataset);
    ScratchArena arena = {0};
    Notes summary = {.arena = &arena};
    data_modality(&job->recipe.data)->summarize(&summary, data, job->recipe.model.vocab_size);
    output_notes(out, &job->first_notes);
    output_notes(out, &summary);
    output_notes(out, &data->notes);
    fprintf(out, "model    %s", counted(job->model.parameters, "parameter").text);
    if (job->model.frozen_parameters)
        fprintf(out, " (%s frozen)", count_text(job->model.frozen_parameters).text);
    fprintf(out, ", %s to train on a sample in %s\n", flops_text(plan_sample_flops(job)).text,
            precision_names[job->recipe.train.precision]);
    output_notes(out, &job->notes);
    print_batch(out, &job->recipe.batch);
    fprintf(out, "length   %s, or %.4g %s of %s\n", counted(timeline->steps, "step").text,
            (double)timeline->steps / (double)timeline->epoch_steps,
            timeline->steps == timeline->epoch_steps ? "epoch" : "epochs",
            counted(timeline->epoch_steps, "step").text);
    print_rate(out, &job->schedule);
    print_devices(out, job);
}

/* Whether some layer reads another than the one before it. */
static bool has_branches(const Model *model)
{
    for (int i = 1; i < model->layer_count; i++) {
        Texts from = model->layers[i].from;
        if (from.count > 1 || (from.count && strcmp(*from.values, model->layers[i - 1].name) != 0))
            return true;
    }
    return false;
}

/* The length of a name without the number at its end. */
static size_t stem_length(const char *name)
{
    size_t length = strlen(name);
    while (length && isdigit((unsigned char)name[length - 1]))
        length--;
    return length;
}

static bool repeats(const LayerSummary *layer, const LayerSummary *first)
{
    size_t stem = stem_length(first->name);
    return first->name[stem] && stem_length(layer->name) == stem &&
           strncmp(layer->name, first->name, stem) == 0 && strcmp(layer->kind, first->kind) == 0 &&
           shape_equal(layer->output, first->output) && layer->parameters == first->parameters;
}

/* Equal layers in a row become one line, "blocks.1 to 11", with their totals. Gives the lines. */
static int fold_repeats(LayerSummary *lines, Arena *arena, const Model *model)
{
    enum { LEAST_FOLDED = 3 };
    bool may_fold = !has_branches(model);
    int count = 0;
    for (int first = 0, end; first < model->layer_count; first = end) {
        LayerSummary line = model->layers[first];
        for (end = first + 1; may_fold && end < model->layer_count; end++) {
            if (!repeats(&model->layers[end], &model->layers[first]))
                break;
            line.parameters += model->layers[end].parameters;
            line.flops += model->layers[end].flops;
        }
        if (end - first < LEAST_FOLDED) {
            lines[count++] = model->layers[first];
            end = first + 1;
            continue;
        }
        const char *last = model->layers[end - 1].name;
        line.name = arena_format(arena, "%s to %s", line.name, last + stem_length(last));
        line.kind = arena_format(arena, "%d x %s", end - first, line.kind);
        lines[count++] = line;
    }
    return count;
}

void plan_print_layers(FILE *out, const Model *model)
{
    ScratchArena arena = {0};
    LayerSummary *lines = ARENA_NEW(&arena, LayerSummary, model->layer_count);
    int count = fold_repeats(lines, &arena, model);
    int name_width = (int)strlen("layer"), kind_width = 16;
    for (int i = 0; i < count; i++) {
        name_width = (int)larger(name_width, (int64_t)strlen(lines[i].name));
        kind_width = (int)larger(kind_width, (int64_t)strlen(lines[i].kind));
    }
    bool shows_inputs = has_branches(model);
    static const char row[] = "%-*s  %-*s %-14s %12s %14s";
    fprintf(out, row, name_width, "layer", kind_width, "kind", "output", "parameters", "forward");
    fputs(shows_inputs ? "  from\n" : "\n", out);
    for (int i = 0; i < count; i++) {
        const LayerSummary *layer = &lines[i];
        fprintf(out, row, name_width, layer->name, kind_width, layer->kind,
                shape_text(layer->output).text,
                layer->parameters ? count_text(layer->parameters).text : "-",
                layer->flops > 0 ? flops_text(layer->flops).text : "-");
        for (int j = 0; shows_inputs && j < layer->from.count; j++)
            fprintf(out, "%s%s", j ? ", " : "  ", layer->from.values[j]);
        fputc('\n', out);
    }
}

json_t *plan_layers_json(const Model *model)
{
    json_t *layers = json_array();
    for (int i = 0; i < model->layer_count; i++) {
        const LayerSummary *layer = &model->layers[i];
        Texts from = layer->from;
        const JsonMember members[] = {
            {"name", json_string(layer->name)},
            {"kind", json_string(layer->kind)},
            {"from", from.count ? json_texts(from.values, from.count) : NULL},
            {"output", json_integers(layer->output.dims, layer->output.rank)},
            {"parameters", json_integer(layer->parameters)},
            {"forward_flops", json_real(layer->flops)},
        };
        json_array_append_new(layers, json_members(members, COUNT_OF(members)));
    }
    return layers;
}

static void print_values(FILE *out, Value *const *values, int count, bool in_full, bool placed)
{
    const char *separator = "";
    for (int i = 0; i < count; i++) {
        const Value *value = values[i];
        if (!value)
            continue;
        if (value->name)
            fprintf(out, "%s%s", separator, value->name);
        else
            fprintf(out, "%s%%%d", separator, value->id);
        if (in_full)
            fprintf(out, " %s[%s]", type_name(value->shape.type), shape_text(value->shape).text);
        if (in_full && placed && value->region == REGION_ARENA)
            fprintf(out, " @%" PRId64, value->offset);
        separator = ", ";
    }
}

static int64_t unshared_bytes(const Graph *graph)
{
    int64_t bytes = 0;
    for (int n = 0; n < graph->node_count; n++)
        for (int i = 0; i < MAX_OUTPUTS && !graph->nodes[n]->op->is_view; i++)
            if (graph->nodes[n]->out[i] && (graph->nodes[n]->out[i]->region == REGION_ARENA ||
                                            graph->nodes[n]->out[i]->region == REGION_GRADIENTS))
                bytes += shape_bytes(graph->nodes[n]->out[i]->shape);
    return bytes;
}

void plan_print_graph(FILE *out, const char *stage, const Graph *graph)
{
    fprintf(out, "%s graph: %s", stage, counted(graph->node_count, "node").text);
    if (graph->arena_bytes)
        fprintf(out, ", %s of tensors in an arena of %s", bytes_text(unshared_bytes(graph)).text,
                bytes_text(graph->arena_bytes).text);
    fputc('\n', out);
    for (int n = 0; n < graph->node_count; n++) {
        const Node *node = graph->nodes[n];
        fprintf(out, "  %-6s %s(", node->scope, node->label);
        print_values(out, node->in, MAX_INPUTS, false, false);
        ShortText details = node->op->describe ? node->op->describe(node) : (ShortText){""};
        fprintf(out, "%s%s) -> ", *details.text ? "; " : "", details.text);
        print_values(out, node->out, MAX_OUTPUTS, true, graph->arena_bytes);
        fputc('\n', out);
    }
    fputc('\n', out);
}
