#pragma once

struct utsname {
    char sysname[32], release[64], machine[16];
};

int uname(struct utsname *system);
