#include "data/text/chat_template.h"

#include "base/magic.h"
#include "data/table/cell.h"
#include "data/table/text_stream.h"

#include <xxhash.h>

#define DATED_SYSTEM                                                                        \
    "<|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: December 2023\n" \
    "Today Date: 26 Jul 2024\n\n" CHAT_CONTENT "<|eot_id|>"

/* Published templates, each by the XXH3 of its trimmed text without its default system message. One
 * that only resembles these may render anything, so nothing less than the whole text counts. */
static const struct KnownTemplate {
    uint64_t hash;
    ChatType type;
    TemplateMatch match;
    const char *system; /* a turn that it writes even without a system message */
} known_templates[] = {
    {0xA04F41D813A07B13, CHAT_CHATML, TEMPLATE_EXACT, NULL},         /* plain ChatML */
    {0xDA206A9E46A4AC01, CHAT_CHATML, TEMPLATE_EXACT, NULL},         /* likewise */
    {0x0D6850922B3E41B2, CHAT_CHATML, TEMPLATE_EXACT, NULL},         /* SmolLM2, Qwen1.5, Qwen2 */
    {0xEABB709D63012ADA, CHAT_CHATML, TEMPLATE_EXACT, NULL},         /* Qwen2.5 */
    {0x7E0AD9B94D0AF89B, CHAT_CHATML, TEMPLATE_EXACT, NULL},         /* as first released */
    {0x8FB5D937B1E8F5D0, CHAT_CHATML, TEMPLATE_EXACT, NULL},         /* Qwen3-Instruct-2507 */
    {0x0851AB9CD45AB48A, CHAT_QWEN3, TEMPLATE_EXACT, NULL},          /* its variant with <think> */
    {0xC9E0155C80737CF2, CHAT_QWEN3, TEMPLATE_EXACT, NULL},          /* Qwen3 */
    {0x0283F874FF58D644, CHAT_QWEN3, TEMPLATE_EXACT, NULL},          /* as first released */
    {0x9799AD6E2DEA0594, CHAT_LLAMA3, TEMPLATE_EXACT, NULL},         /* Llama 3 */
    {0x6CA7779B7730196A, CHAT_LLAMA3, TEMPLATE_EXACT, DATED_SYSTEM}, /* Llama 3.1 */
    {0xC3D57E38F5FF0756, CHAT_LLAMA3, TEMPLATE_DATED, DATED_SYSTEM}, /* Llama 3.2 */
};

/* A written template is these two, around the format as JSON, which Jinja reads too. */
static const char head[] = "{%- set chat = ";
static const char body[] =
    " -%}\n"
    "{%- if chat.default_system is defined and messages[0].role != 'system' -%}\n"
    "  {%- set messages = [{'role': 'system', 'content': chat.default_system}] + messages -%}\n"
    "{%- endif -%}\n"
    "{{- chat.begin -}}\n"
    "{%- for message in messages -%}\n"
    "  {%- if message.role not in ['system', 'user', 'assistant'] or message.role not in chat -%}\n"
    "    {{- raise_exception('The model was trained without the role ' + message.role) -}}\n"
    "  {%- endif -%}\n"
    "  {%- set content = message.content | trim if chat.trim else message.content -%}\n"
    "  {%- if chat.type == 'qwen3' and message.role == 'assistant' -%}\n"
    "    {%- set parts = content.split('</think>') -%}\n"
    "    {%- if loop.last -%}\n"
    "      {%- set thought = parts[0].split('<think>')[-1] if parts | length > 1 else '' -%}\n"
    "      {%- set content = '<think>\\n' + thought.strip('\\n') + '\\n</think>\\n\\n'\n"
    "                        + parts[-1].lstrip('\\n') -%}\n"
    "    {%- elif parts | length > 1 -%}\n"
    "      {%- set content = parts[-1].lstrip('\\n') -%}\n"
    "    {%- endif -%}\n"
    "  {%- endif -%}\n"
    "  {%- set markers = chat[message.role].split('" CHAT_CONTENT "') -%}\n"
    "  {{- markers[0] + content + markers[1] -}}\n"
    "{%- endfor -%}\n"
    "{%- if add_generation_prompt -%}\n"
    "  {{- chat.assistant.split('" CHAT_CONTENT "')[0] -}}\n"
    "{%- endif -%}";

const char *chat_template_write(Arena *arena, const ChatFormat *format)
{
    json_auto_t *json =
        json_pack("{s:s, s:s, s:s*, s:s, s:s, s:s*, s:b}", "type",
                  chat_format_section.fields->choices[format->type], "begin", format->begin,
                  "system", format->system, "user", format->user, "assistant", format->assistant,
                  "default_system", format->default_system, "trim", format->trim);
    return arena_format(arena, "%s%s%s", head, json_format(arena, json, 0), body);
}

static const char *copy_text_at(Arena *arena, const json_t *json, const char *key)
{
    const char *text = json_text_at(json, key);
    return text ? arena_format(arena, "%s", text) : NULL;
}

static bool read_written(ChatFormat *format, Arena *arena, const char *template)
{
    size_t size = strlen(template), frame = strlen(head) + strlen(body);
    if (size < frame || !bytes_start_with((Bytes){template, size}, head) ||
        strcmp(template + size - strlen(body), body) != 0)
        return false;
    json_auto_t *json = json_loadb(template + strlen(head), size - frame, 0, NULL);
    const char *name = json_text_at(json, "type");
    int type = name ? words_find(chat_format_section.fields->choices, name) : -1;
    *format = (ChatFormat){.type = (Choice)type,
                           .begin = copy_text_at(arena, json, "begin"),
                           .system = copy_text_at(arena, json, "system"),
                           .user = copy_text_at(arena, json, "user"),
                           .assistant = copy_text_at(arena, json, "assistant"),
                           .default_system = copy_text_at(arena, json, "default_system"),
                           .trim = json_is_true(json_object_get(json, "trim"))};
    return type > CHAT_AUTO;
}

/* The text of a system turn of ChatML that is spelled out in one string, with no escape in it. */
static const char *find_default_system(Arena *arena, const char *template)
{
    static const char marker[] = "<|im_start|>system";
    for (const char *at = template; (at = strstr(at, marker));) {
        at += strlen(marker);
        size_t line_end = *at == '\n' ? 1 : strncmp(at, "\\n", 2) == 0 ? 2 : 0;
        const char *start = at + line_end, *end = start + strcspn(start, "'\"\\<");
        if (line_end && end > start && bytes_start_with((Bytes){end, strlen(end)}, "<|im_end|>"))
            return arena_format(arena, "%.*s", (int)(end - start), start);
    }
    return NULL;
}

static void remove_all(char *text, const char *part)
{
    for (char *at = text; (at = strstr(at, part));)
        memmove(at, at + strlen(part), strlen(at) - strlen(part) + 1);
}

TemplateMatch chat_template_recognize(ChatFormat *format, Arena *arena, const char *template)
{
    Bytes trimmed = text_trimmed((Bytes){template, strlen(template)});
    char *text = arena_format(arena, "%.*s", (int)trimmed.size, (const char *)trimmed.data);
    text[text_unify_line_ends(text, trimmed.size)] = 0;
    if (read_written(format, arena, text))
        return TEMPLATE_EXACT;
    const char *message = find_default_system(arena, text);
    if (message)
        remove_all(text, message);
    uint64_t hash = XXH3_64bits(text, strlen(text));
    for (int i = 0; i < COUNT_OF(known_templates); i++) {
        const struct KnownTemplate *known = &known_templates[i];
        if (known->hash != hash)
            continue;
        *format = (ChatFormat){.type = known->type,
                               .system = known->system,
                               .default_system = known->system ? "" : message};
        return known->match;
    }
    return TEMPLATE_UNKNOWN;
}
