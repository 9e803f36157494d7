"""CI's check of skips, with its own list, on the reports of the real pytest and CTest."""

import re
import shlex
import subprocess
import sys

from harness import ROOT

TESTS = """
import pytest
def test_passes(): pass
def test_on_a_gpu(): pytest.skip("no real GPU")
def test_cudnn(): pytest.skip("this build has no cuDNN check")
"""

CTESTS = """
add_test(passes true)
add_test(kernels_gpu sh -c "exit 77")
add_test(cudnn_edges sh -c "exit 77")
add_test(parked true)
set_tests_properties(kernels_gpu cudnn_edges PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(parked PROPERTIES DISABLED ON)
"""


def check(report):
    """The exit status, and the tests that it complains of."""
    listed = re.search(r"^expected_skips=\((.*?)^\)", (ROOT / ".ci/run").read_text(), re.M | re.S)
    expected = shlex.split(listed[1], comments=True)
    command = [sys.executable, ROOT / "tests/skips.py", report, "--expect", *expected]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.returncode, sorted(re.findall(r"^unexpected skip: (\w+)", result.stderr, re.M))


def test_an_unexpected_skip_of_a_test_or_a_file_fails(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('absent')\n")
    subprocess.run([sys.executable, "-m", "pytest", "--junit-xml=r.xml"], cwd=tmp_path, check=True)
    assert check(tmp_path / "r.xml") == (1, ["test_cudnn", "test_whole"])


def test_only_the_expected_skips_of_ctest_pass(tmp_path):
    (tmp_path / "CTestTestfile.cmake").write_text(CTESTS)
    ctest = ["ctest", "--output-junit", tmp_path / "r.xml"]
    subprocess.run(ctest, cwd=tmp_path, check=True)
    assert check(tmp_path / "r.xml") == (1, ["cudnn_edges", "parked"])
    subprocess.run([*ctest, "--exclude-regex", "cudnn|parked"], cwd=tmp_path, check=True)
    assert check(tmp_path / "r.xml") == (0, [])


def test_a_missing_report_fails(tmp_path):
    assert check(tmp_path / "absent.xml")[0] == 1
