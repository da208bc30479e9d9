import os

import pytest

pytest.register_assert_rewrite("graphs", "harness", "matching")

# Test files run side by side, so a thread that spins takes another test's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
