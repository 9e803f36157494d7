#include "cli/show/score.h"

#include "cli/show/output.h"

Score score_new(Job *job)
{
    if (job->model.format.text.objective)
        return (Score){0};
    return (Score){.classes = ARENA_NEW(&job->arena, ClassScore, job->model.signature.outputs)};
}

json_t *score_json(const Score *score)
{
    const JsonMember members[] = {
        {"loss", json_number(score->loss)},
        {"perplexity", score->targets ? json_number(exp(score->loss)) : NULL},
        {"bits_per_byte", score->bits_per_byte ? json_number(score->bits_per_byte) : NULL},
        {"accuracy", json_number(score->accuracy)},
        {"top5_accuracy", score->targets ? NULL : json_number(score->top_accuracy)},
        {"samples", json_integer(score->samples)},
        {"targets", score->targets ? json_integer(score->targets) : NULL},
        {"damaged_samples", score->damaged ? json_integer(score->damaged) : NULL},
    };
    return json_members(members, COUNT_OF(members));
}

static double class_accuracy(ClassScore class)
{
    return (double)class.correct / (double)class.samples;
}

json_t *score_json_by_class(const Score *score, const Signature *signature)
{
    if (!score->classes)
        return score_json(score);
    Arena arena = {0};
    json_t *classes = json_array();
    for (int64_t c = 0; c < signature->outputs; c++)
        if (score->classes[c].samples)
            json_array_append_new(classes,
                                  json_pack("{s:o, s:f, s:I}", "class",
                                            json_text(class_name(&arena, signature, c)), "accuracy",
                                            class_accuracy(score->classes[c]), "samples",
                                            (json_int_t)score->classes[c].samples));
    arena_free(&arena);
    json_t *whole = score_json(score);
    json_object_set_new(whole, "classes", classes);
    return whole;
}

ShortText score_text(const Score *score, const Signature *signature)
{
    char accuracy[24] = "";
    char top[26] = "";
    if (!isnan(score->accuracy))
        snprintf(accuracy, sizeof accuracy, ", accuracy %.2f%%", 100 * score->accuracy);
    if (!isnan(score->top_accuracy) && signature->outputs > TOP_CLASSES)
        snprintf(top, sizeof top, " (top-5 %.2f%%)", 100 * score->top_accuracy);
    if (score->targets)
        snprintf(top, sizeof top, ", perplexity %.5g", exp(score->loss));
    ShortText scored =
        score->targets ? counted(score->targets, "token") : counted(score->samples, "sample");
    ShortText result;
    snprintf(result.text, sizeof result.text,
             score->loss < 1e6 ? "loss %.4f%s%s on %.24s" : "loss %.4g%s%s on %.24s", score->loss,
             accuracy, top, scored.text);
    return result;
}

void score_print_classes(const Score *score, const Signature *signature)
{
    Arena arena = {0};
    for (int64_t c = 0; score->classes && c < signature->outputs; c++) {
        if (!score->classes[c].samples)
            continue;
        printf("  %6.2f%% of %-7s ", 100 * class_accuracy(score->classes[c]),
               count_text(score->classes[c].samples).text);
        output_plain_text(class_name(&arena, signature, c));
        putchar('\n');
    }
    arena_free(&arena);
}
