/* Where the time of the steps went. */
#include "cli/report/sections.h"
#include "cli/show/timing.h"

#include <math.h>

static const struct {
    const char *name;
    const char *colour;
} phases[TIME_USES] = {
    [TIME_INPUT] = {"Waiting for input", "c1"},
    [TIME_COMPUTE] = {"Compute", "c0"},
    [TIME_COMMUNICATION] = {"Communication", "c3"},
    [TIME_WAITING] = {"Waiting for other devices", "c4"},
    [TIME_UPDATE] = {"The update", "c2"},
};

/* NaN without a breakdown. */
static double share_of(const json_t *time, TimeUse use)
{
    Times times = times_read(time);
    return times.seconds[use] / times_total(&times);
}

ShortText time_verdict(const json_t *time)
{
    int longest = 0;
    for (int i = 1; i < COUNT_OF(phases); i++)
        longest = share_of(time, i) > share_of(time, longest) ? i : longest;
    double share = share_of(time, longest);
    if (isnan(share))
        return (ShortText){""};
    return short_text("%s took %.0f%% of the time.", phases[longest].name, 100 * share);
}

static void show_bar(Page *page, TimeBar bar)
{
    if (bar.name)
        page_print(page, "<span>%s</span>", bar.name);
    page_print(page, "<div class=bar>");
    for (int i = 0; i < COUNT_OF(phases); i++) {
        double percent = 100 * share_of(bar.time, i);
        if (percent <= 0)
            continue;
        page_print(page, "<span class=%s style='width:%.2f%%' title='%s: %s'>", phases[i].colour,
                   percent, phases[i].name,
                   value_text(times_read(bar.time).seconds[i], NOTATION_CLOCK).text);
        if (percent >= 9)
            page_print(page, "%.0f%%", percent);
        page_print(page, "</span>");
    }
    page_print(page, "</div>\n");
}

void show_time(Page *page, const TimeBar *bars, int count)
{
    int known = 0;
    for (int i = 0; i < count; i++)
        known += !isnan(share_of(bars[i].time, 0));
    if (!known)
        return;
    page_section(page, "Where the time went", NULL);
    page_print(page, "<div class='card time'><div class='bars%s'>\n", bars->name ? " named" : "");
    for (int i = 0; i < count; i++)
        if (!isnan(share_of(bars[i].time, 0)))
            show_bar(page, bars[i]);
    page_print(page, "</div><p class=legend>");
    for (int i = 0; i < COUNT_OF(phases); i++) {
        const char *name = phases[i].name;
        if (count == 1)
            name =
                arena_format(&page->arena, "%s <b>%.1f%%</b>", name, 100 * share_of(bars->time, i));
        legend_entry(page, phases[i].colour, name);
    }
    page_print(page, "</p></div>");
    page_section_end(page);
}

void show_time_of_runs(Page *page, const Runs *runs)
{
    TimeBar bars[RUNS_DRAWN];
    int count = (int)smaller(runs->count, RUNS_DRAWN);
    for (int i = 0; i < count; i++)
        bars[i] = (TimeBar){count > 1 ? escaped(page, runs->runs[i].name) : NULL,
                            json_object_get(runs->runs[i].record.summary, "time")};
    show_time(page, bars, count);
}
