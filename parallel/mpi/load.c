#include "parallel/mpi/load.h"

#include "base/os/platform.h"
#include "base/os/process.h"
#include "parallel/process_group.h"

#include <dlfcn.h>
#include <stdlib.h>

#define MODULE_FILE "lockstep-mpi" MODULE_SUFFIX
#define INSTALL_REMEDY                                                             \
    "install the package lockstep-mpi, build Lockstep where MPI is installed and " \
    "keep " MODULE_FILE " beside it"
#define MATCH_MPIRUN "use the mpirun of the MPI that " MODULE_FILE " was built with"

typedef struct LauncherKind {
    const char *name;
    const char *size_variable;
    const char *rank_variable;
    const char *remedy;
} LauncherKind;

static const LauncherKind mpi_launchers[] = {
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", MATCH_MPIRUN},
    {"mpirun_rsh", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK", MATCH_MPIRUN},
};

/* The protocol of MPICH's and Intel's mpiexec, and of srun --mpi=pmi2. */
static const LauncherKind pmi = {"mpiexec", "PMI_SIZE", "PMI_RANK", MATCH_MPIRUN};

/* A batch script has SLURM_NTASKS and SLURM_PROCID too, but only srun's tasks have the step's
 * size. */
static const LauncherKind srun = {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID",
                                  "use srun --mpi=pmix, or mpirun"};

static bool read_launcher(Launcher *launcher, const LauncherKind *kind)
{
    const char *size = getenv(kind->size_variable);
    const char *rank = getenv(kind->rank_variable);
    if (!size || !rank)
        return false;
    *launcher = (Launcher){kind->name, kind->remedy, (int)strtol(rank, NULL, 10),
                           (int)strtol(size, NULL, 10)};
    return true;
}

/* Slurm's variables come last. In an allocation, an MPI's launcher starts a daemon on each host by
 * srun, and the ranks inherit variables that count those daemons. */
Launcher launcher_find(void)
{
    Launcher found;
    for (int i = 0; i < COUNT_OF(mpi_launchers); i++)
        if (read_launcher(&found, &mpi_launchers[i]))
            return found;
    Launcher slurm = {.size = 1};
    read_launcher(&slurm, &srun);
    if (read_launcher(&found, &pmi) && (found.size != slurm.size || found.rank != slurm.rank))
        return found;
    return slurm;
}

static bool load_from(const MpiModule **module, const char *path, Error *err)
{
    /* Open MPI's plug-ins look for its symbols in the global scope. */
    void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return fail(err, "%s; " LINUX_ONLY_REMEDY("MPI", INSTALL_REMEDY) ", or start one task",
                    dlerror());
    *module = dlsym(library, "lockstep_mpi_module");
    if (!*module || (*module)->version != MODULE_VERSION)
        return fail(err, "%s belongs to another version of Lockstep; build it again", path);
    return true;
}

static bool load(const MpiModule **module, Error *err)
{
    ScratchArena arena = {0};
    const char *path;
    return process_neighbour(&path, &arena, MODULE_FILE, err) && load_from(module, path, err);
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
