"""What is particular to Windows. scripts/check-windows runs this under Wine, where `lockstep` is
the program for Windows, and drive Z: is Linux's root."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from jobs import MODES, Job, checkpoints, endless, on, outcome
from run_folder.test_run_folder import shown_on_terminal

from harness import BUILD, ROOT, WINE, Lockstep, Run, assert_mentions, small
from language import language_recipe
from pictures import on_photos, photos, write_files
from sanitizers.test_leaks import USES, prepare

pytestmark = pytest.mark.skipif(not WINE, reason="scripts/check-windows runs these")
MINGW = "x86_64-w64-mingw32-gcc-posix"
CTRL_C_EVENT, CTRL_CLOSE_EVENT = 0, 2


@pytest.fixture
def linux(lockstep):
    program = Lockstep(lockstep.fresh("linux", make=True))
    program.binary = ROOT / "build/lockstep"
    return program


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


def recipe_of(kind, lockstep):
    if kind == "text":
        return language_recipe(lockstep, "gpt2")
    return on_photos(photos(lockstep), valid="25%", augment=["random_resized_crop", "random_flip"])


@pytest.mark.parametrize("kind", ["text", "photos"])
def test_both_modes_give_the_result_of_linux(lockstep, linux, kind):
    recipe = recipe_of(kind, lockstep)
    expected = outcome(linux.run(recipe, *on(1, "threads")).folder)
    for mode in MODES:
        run = lockstep.run(recipe, *on(2, mode))
        assert run.summary["hardware"]["mode"] == mode
        assert outcome(run.folder) == expected


@pytest.mark.parametrize("mode", MODES)
def test_the_demo_gives_the_fingerprint_of_linux(lockstep, mode):
    run = lockstep.run(ROOT / "recipes/fashion-cnn.yaml", *on(2, mode), timeout=1800)
    assert f"`{run.summary['fingerprint']}`" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("mode", MODES)
def test_every_command_works(tmp_path, mode):
    lockstep = prepare(tmp_path, parallel={"devices": 2, "mode": mode})
    for line, _ in USES:
        lockstep(*line.split())


@pytest.mark.parametrize("first", ["windows", "linux"])
def test_a_killed_run_moves_with_its_project_to_the_other_system(lockstep, linux, first):
    starter, finisher = (lockstep, linux) if first == "windows" else (linux, lockstep)
    project = lockstep.fresh("project", make=True)
    photos(lockstep).rename(project / "photos")
    recipe = on_photos("photos", valid="25%") | {"train": endless()["train"]}
    recipe["train"]["checkpoint_every"] = "20 steps"
    path = lockstep.recipe(recipe).rename(project / "recipe.yaml")
    with Job.run(starter, path, *on(2), out=project / "run") as job:
        job.wait_until(lambda: checkpoints(job.folder))
        job.signal(signal.SIGKILL, "launcher")
        job.wait()  # for the ranks, which must go with it
    moved = project.rename(lockstep.fresh("moved"))
    saved = max(checkpoints(moved / "run"))
    said = finisher("resume", moved / "run", "--steps", saved + 20).stderr
    assert f"from the checkpoint of step {saved}\n" in said
    whole = linux.run(moved / "recipe.yaml", "--steps", saved + 20)
    assert (moved / "run/steps.bin").read_bytes() == (whole.folder / "steps.bin").read_bytes()
    assert json.loads((moved / "run/summary.json").read_text())["valid"] == whole.summary["valid"]


@pytest.fixture(scope="session")
def console_event(tmp_path_factory):
    program = tmp_path_factory.mktemp("console") / "console_event.exe"
    subprocess.run([MINGW, Path(__file__).with_name("console_event.c"), "-o", program], check=True)
    return program


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("event", "stop"), [(CTRL_C_EVENT, signal.SIGINT), (CTRL_CLOSE_EVENT, signal.SIGHUP)]
)
def test_ctrl_c_and_a_closed_console_save(lockstep, console_event, event, stop, mode):
    (lockstep.folder / "bin").symlink_to(BUILD)  # the helper quotes no path
    lockstep.binary = "bin\\lockstep.exe"
    options = {"prefix": [WINE, console_event, event], "stdin": subprocess.PIPE}
    with Job.run(lockstep, endless(), *on(2, mode), **options) as job:
        job.advance()
        job.process.stdin.close()
        assert job.wait() == 128 + stop, job.output
    assert (job.summary["status"], job.summary["signal"]) == ("interrupted", stop.name)
    assert list(checkpoints(job.folder)) == [job.summary["steps"]]


def test_ctrl_c_saves_the_trial_of_a_sweep(lockstep):
    """Only the sweep hears it, and tells its trial, which tells its ranks."""
    out = lockstep.fresh("sweep")
    words = ["sweep", lockstep.recipe(endless()), "seed=1,2", *on(2), "--out", out]
    with Job(lockstep, out / "trial-000", *words) as job:
        job.wait_until(lambda: job.lines)
        job.signal(signal.SIGINT, "launcher")
        assert job.wait() == 128 + signal.SIGINT, job.output
    assert list(checkpoints(job.folder)) == [job.summary["steps"]]


def test_progress_is_a_bar_in_a_console(lockstep):
    """Wine draws the console on our terminal, with escapes of its own."""
    shown = re.sub(r"\x1b\[[?\d;]*[a-zA-Z]", "", shown_on_terminal(lockstep, 100))
    assert re.search(r"\[#+-+\] ?step ?1/10", shown)


def test_a_second_run_finds_the_folder_locked(lockstep):
    with Job.run(lockstep, endless()) as job:
        job.advance()
        assert "another run is writing" in lockstep("resume", job.folder, status=2).stderr


def test_paths_may_be_long_and_have_any_letters_a_drive_and_backslashes(lockstep, linux):
    deep = lockstep.folder.joinpath(*["données 日本語 🙂 " + "x" * 50] * 5)
    deep.mkdir(parents=True)
    data = photos(lockstep).rename(deep / "photos")
    expected = linux.run(on_photos(data)).weights
    lockstep.recipe(on_photos(".\\photos")).rename(deep / "recipe.yaml")
    recipe, out = windows_path(deep / "recipe.yaml"), windows_path(deep / "runs/first")
    lockstep("run", recipe, "--out", out + "\\", *on(2))
    assert (deep / "runs/first/model.safetensors").read_bytes() == expected
    assert Run(deep / "runs/first", None).recipe["data"]["train"] == f"Z:{data}"
    run = lockstep.run(on_photos("elsewhere"), f"data.train={windows_path(data)}")
    assert run.weights == expected
    lockstep("export", out, "--out", out + "-exported", "--for", "onnx")
    assert (deep / "runs/first-exported/model.onnx").exists()


def test_trials_get_their_arguments_unchanged(lockstep):
    recipe = lockstep.recipe(small())
    layers = 'model.layers=["flatten", {"linear": {"features": 4}}]'
    out = lockstep.fresh("a sweep")
    lockstep("sweep", recipe, "seed=1,2", layers, "--out", windows_path(out) + "\\")
    found = {path.read_bytes() for path in out.glob("*/model.safetensors")}
    assert found == {lockstep.run(recipe, layers, f"seed={seed}").weights for seed in (1, 2)}


def test_temporary_files_are_in_tmp(lockstep):
    scratch = lockstep.fresh("scratch", make=True)  # the script makes TMP of it
    said = lockstep("verify", lockstep.run(small()).folder, env={"TMPDIR": str(scratch)}).stderr
    assert f"Z:{scratch}/lockstep-" in said
    assert not list(scratch.iterdir())


def test_the_cache_is_in_the_local_application_data(lockstep):
    del lockstep.env["XDG_CACHE_HOME"]
    (cache,) = Path(os.environ["WINEPREFIX"]).glob("drive_c/users/[!P]*/AppData/Local")
    shutil.rmtree(cache / "lockstep", ignore_errors=True)
    lockstep.plan(language_recipe(lockstep, "gpt2"))
    assert list(cache.glob("lockstep/*.sum"))


def missing(lockstep, **env):
    return json.loads(lockstep("doctor", "--json", env=env).stdout)["missing"]


def test_doctor_names_what_is_missing_and_what_cannot_be_had(lockstep):
    lacks = missing(lockstep)
    assert "nvcuda.dll" in lacks["GPU"]
    assert re.search(r"cublasLt64_\d+\.dll.*folder to PATH", lacks["cuBLASLt"])
    assert re.search(r"cudnn64_\d+\.dll.*folder to PATH", lacks["cuDNN"])
    assert "Windows has no NCCL" in lacks["NCCL"]
    assert "no MPI on Windows" in lacks["MPI module"]
    assert "no DICOM module on Windows" in lacks["DICOM module"]
    tasks = {"PMI_SIZE": "2", "PMI_RANK": "0"}
    assert_mentions(lockstep.run(small(), env=tasks, status=1).result.stderr, "no MPI on Windows")


@pytest.mark.parametrize(
    ("variable", "place"),
    [
        ("CUDA_PATH", "bin/x64"),
        ("VIRTUAL_ENV", "Lib/site-packages/torch/lib"),
        ("WINEPATH", "Lib/site-packages/nvidia/cudnn/bin"),  # which Wine adds to PATH
    ],
)
def test_cuda_libraries_are_found_in_the_toolkit_and_in_wheels(lockstep, variable, place):
    """Another library stands in for cuDNN, and is found to lack its functions."""
    home = lockstep.fresh("home", make=True)
    write_files(home, {f"{place}/cudnn64_9.dll": (BUILD / "csv.dll").read_bytes()})
    (home / "python.exe").touch()
    assert "it lacks cudnn" in missing(lockstep, **{variable: windows_path(home)})["cuDNN"]


def test_the_self_test_runs_in_a_process_of_its_own(lockstep):
    report = lockstep("doctor", "--self-test", "--only", "split_k/fp32", "--json").stdout
    assert json.loads(report)["self_test"]["passed"]


LAYOUTS = """
#include <stdio.h>
#include <string.h>
#define SHOW(Type) { \\
    Type value; \\
    memset(&value, 1, sizeof value); \\
    __builtin_clear_padding(&value); \\
    printf(#Type " %d %d ", (int)sizeof value, (int)_Alignof(Type)); \\
    for (size_t i = 0; i < sizeof value; i++) \\
        putchar('0' + ((char *)&value)[i]); \\
    putchar('\\n'); \\
}
"""


def test_the_arguments_of_every_kernel_have_one_layout_on_both_systems(tmp_path):
    """nvcc compiles the kernels for Linux, and mingw the code that launches them. This compares
    each struct's size, its alignment, and which of its bytes are padding."""
    code = "".join(path.read_text() for path in sorted(ROOT.glob("kernels/cuda/*/*.cu*")))
    types = set(re.findall(r"(?:KERNEL|VARIANTS?)\([\w#]+,\s+(\w+)", code)) - {"Arguments"}
    assert types >= set(re.findall(r"\b[A-Z]\w+Arguments\b", code))
    includes = "".join(re.findall(r'#include ".*\.h"\n', code))
    shows = "".join(f"SHOW({name})" for name in sorted(types))
    (tmp_path / "layouts.c").write_text(f"{includes}{LAYOUTS}int main(void) {{ {shows} }}")
    (tmp_path / "Random123").symlink_to("/usr/include/Random123")
    layouts = []
    for compiler, program in [("gcc", ["./linux"]), (MINGW, [WINE, "./windows.exe"])]:
        command = [compiler, "-I.", f"-I{ROOT}", "layouts.c", "-o", program[-1]]
        subprocess.run(command, cwd=tmp_path, check=True)
        layouts.append(subprocess.check_output(program, cwd=tmp_path, text=True).splitlines())
    assert len(layouts[0]) == len(types) > 40
    assert layouts[0] == layouts[1]


WINDOWS_DLLS = "api-ms-.*|advapi32|bcrypt|crypt32|iphlpapi|kernel32|msvcrt|secur32|ucrtbase|user32"
WINDOWS_DLLS += "|wldap32|ws2_32"


def test_the_zip_needs_only_the_dlls_of_windows_itself():
    """Running it does not show that, since Wine has its own copies of Microsoft's runtime."""
    files = [BUILD / "lockstep.exe", *BUILD.glob("*.dll")]
    headers = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", *files], text=True)
    needed = set(re.findall(r"dll name: (.*)\.dll", headers.lower()))
    lacking = needed - {file.stem.lower() for file in files}
    assert "kernel32" in lacking
    assert [name for name in lacking if not re.fullmatch(WINDOWS_DLLS, name)] == []


# The packages of those DLLs that are not named after theirs
PACKAGES = {"charset": "iconv", "crypto": "openssl", "msvcp": "vc14", "vcruntime": "vc14"}
PACKAGES |= {"bz": "bzip2", "icudt": "icu", "icuuc": "icu", "sharpyuv": "webp"}
PACKAGES |= {"winpthread": "mingw-w64"}


def test_every_dll_in_the_zip_has_its_licence():
    licences = " ".join(path.name for path in (BUILD / "licenses").iterdir())
    names = {re.match("(?:lib)?([a-z]+)", path.name.lower())[1] for path in BUILD.glob("*.dll")}
    assert len(names) > 20
    assert [name for name in names if PACKAGES.get(name, name) not in licences] == []
