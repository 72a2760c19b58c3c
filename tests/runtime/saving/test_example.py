import sys

from tests.support import ROOT, run


def test_fine_tuning_changes_the_saved_model_and_not_the_original():
    lines = run(sys.executable, ROOT / "examples" / "fine_tuning.py").stdout.splitlines()
    assert lines[0].endswith("to 0.00.")
    assert lines[1:] == ["pretrained: f(1, 1) = 2.00", "tuned: f(1, 1) = -1.00"]
