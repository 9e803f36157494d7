#include "cli/doctor/machine.h"

#include "base/os/isolation.h"
#include "base/os/platform.h"
#include "base/os/process.h"
#include "cli/run/environment.h"
#include "cli/show/output.h"
#include "data/image/dicom/dicom.h"
#include "parallel/mpi/transport.h"

#include <inttypes.h>
#include <sys/utsname.h>

typedef struct Inquiry {
    const char *name;
    void (*describe)(Facts *facts);
    Facts *facts;
} Inquiry;

static void inquire(void *context)
{
    const Inquiry *inquiry = context;
    inquiry->describe(inquiry->facts);
}

static void probe_gpus(void *context)
{
    Machine *machine = context;
    machine->is_amiss = !cuda_backend.probe(&machine->gpus, &machine->trouble);
}

static void describe_build(Facts *facts)
{
    facts_add(facts, "Lockstep", "%s, source %s, build %016" PRIx64 ", compiler %s",
              LOCKSTEP_VERSION, source_fingerprint, process_fingerprint(), __VERSION__);
    struct utsname system;
    if (uname(&system) == 0)
        facts_add(facts, "system", "%s %s, %s", system.sysname, system.release, system.machine);
}

bool machine_examine(Machine **machine, double timeout_seconds, Error *err)
{
    Inquiry *inquiry;
    if (!isolation_share((void **)machine, sizeof **machine, err) ||
        !isolation_share((void **)&inquiry, sizeof *inquiry, err))
        return false;
    Machine *found = *machine;
    Facts *facts = &found->facts;
    describe_build(facts);
    Inquiry inquiries[] = {{"CPU", cpu_backend.describe, facts},
                           {"CUDA", cuda_backend.describe, facts},
                           {"NCCL", nccl_transport.describe, facts},
                           {"MPI module", mpi_transport.describe, facts},
                           {"DICOM module", dicom_describe, facts}};
    Error end;
    for (int i = 0; i < COUNT_OF(inquiries); i++) {
        *inquiry = inquiries[i];
        if (isolate((Isolation){inquire, inquiry, .timeout_seconds = timeout_seconds}, &end) ==
            FATE_RETURNED)
            continue;
        error_prefix(&end, "a library is broken");
        error_append(&end, "install it again, or check " LIBRARY_PATH);
        facts_add_lack(facts, inquiries[i].name, end.message);
    }
    if (isolate((Isolation){probe_gpus, found, .timeout_seconds = timeout_seconds}, &end) !=
        FATE_RETURNED) {
        found->is_amiss = true;
        found->trouble = end;
    }
    if (found->is_amiss)
        found->gpus = (DeviceProbe){0};
    return true;
}

void machine_print(const Machine *machine)
{
    const Facts *facts = &machine->facts;
    for (const Fact *fact = facts->items; fact < facts->items + facts->count; fact++) {
        printf("%-13s %s", fact->name, fact->is_lack ? "UNAVAILABLE: " : "");
        output_plain_text(fact->text);
        putchar('\n');
    }
    if (machine->is_amiss) {
        fputs("\nThe GPUs cannot be used: ", stdout);
        output_plain_text(machine->trouble.message);
        putchar('\n');
    } else if (machine->gpus.devices) {
        printf("\nRuns will use the GPU back end, with %s.\n",
               counted(machine->gpus.devices, "GPU").text);
    } else {
        puts("\nThere is no GPU, so runs will use the CPU.");
    }
}

json_t *machine_json(const Machine *machine)
{
    json_t *present = json_object(), *missing = json_object();
    const Facts *facts = &machine->facts;
    for (const Fact *fact = facts->items; fact < facts->items + facts->count; fact++)
        json_object_set_new(fact->is_lack ? missing : present, fact->name, json_text(fact->text));
    JsonMember members[] = {
        {"gpus", json_integer(machine->gpus.devices)},
        {"gpu_error", machine->is_amiss ? json_text(machine->trouble.message) : json_null()},
        {"found", present},
        {"missing", missing},
    };
    return json_members(members, COUNT_OF(members));
}
