#include "parallel/mpi/load.h"

#include "base/process.h"
#include "parallel/team.h"

#include <dlfcn.h>
#include <stdlib.h>

#define MODULE_FILE "lockstep-mpi.so"
#define MATCH_MPIRUN "use the mpirun of the MPI that " MODULE_FILE " was built with"

/* mpirun comes first, because in an allocation it starts its own daemons by srun. A batch script
 * has SLURM_NTASKS and SLURM_PROCID too, but only srun's tasks have the step's size. */
static const struct {
    const char *name;
    const char *size_variable;
    const char *rank_variable;
    const char *remedy;
} launchers[] = {
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", MATCH_MPIRUN},
    {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "use srun --mpi=pmix, or mpirun"},
    {"mpiexec", "PMI_SIZE", "PMI_RANK", MATCH_MPIRUN},
};

Launcher launcher_find(void)
{
    for (int i = 0; i < COUNT_OF(launchers); i++) {
        const char *size = getenv(launchers[i].size_variable);
        const char *rank = getenv(launchers[i].rank_variable);
        if (size && rank)
            return (Launcher){launchers[i].name, launchers[i].remedy, (int)strtol(rank, NULL, 10),
                              (int)strtol(size, NULL, 10)};
    }
    return (Launcher){.size = 1};
}

static bool load_from(const MpiModule **module, const char *path, Error *err)
{
    /* Open MPI's plug-ins look for its symbols in the global scope. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return fail(err,
                    "%s; install the package lockstep-mpi, build Lockstep where MPI is installed "
                    "and keep " MODULE_FILE " beside it, or start one task",
                    dlerror());
    *module = dlsym(library, "lockstep_mpi_module");
    if (!*module || (*module)->version != MODULE_VERSION)
        return fail(err, "%s belongs to another version of Lockstep; build it again", path);
    return true;
}

static bool load(const MpiModule **module, Error *err)
{
    Arena arena = {0};
    const char *path;
    bool loaded =
        process_neighbour(&path, &arena, MODULE_FILE, err) && load_from(module, path, err);
    arena_free(&arena);
    return loaded;
}

bool module_start(const MpiModule **module, World *world, const Launcher *launcher, Error *err)
{
    if (launcher->size > MAX_RANKS)
        return refuse(err, "%s started %d tasks, and the limit is %d", launcher->name,
                      launcher->size, MAX_RANKS);
    if (!load(module, err) || !(*module)->start(world, err))
        return fail_within(err, "%s started %d tasks, which need MPI", launcher->name,
                           launcher->size);
    if (world->size == launcher->size)
        return true;
    (*module)->finish();
    return fail(err, "%s started %d tasks, but MPI sees %d; %s", launcher->name, launcher->size,
                world->size, launcher->remedy);
}

void module_describe(Facts *facts)
{
    const MpiModule *module;
    World world;
    Error err;
    if (!load(&module, &err)) {
        facts_add_lack(facts, "MPI module", err.message);
        return;
    }
    module->identify(&world);
    facts_add_library(facts, "MPI module", world.library, module);
}
