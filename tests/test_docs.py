"""Runs the examples in README.md and ``docs/*.md``.

Each page runs in one child process, top to bottom, in a temporary folder that holds a copy of
``examples/`` and of every test model that the page mentions as ``models/<name>``. By the
language of a fenced block:

- ``python`` must not raise. All the blocks of a page share one namespace.
- ``pycon`` is a doctest in that namespace. ``...`` matches anything, and spacing is ignored.
- In ``console``, each command that starts ``$ tfc`` goes to bash and must succeed, except for
  ``tfc install``. A backslash continues it. The output shown is not compared.

Other blocks are not run, nor is one that follows the line ``<!-- not run: reason -->``.
"""

import re
import shutil
import sys

import pytest

from tests.support import ROOT, run
from tests.support.models import model_files
from tests.support.pages import examples_in

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ON_A_STORE = "batch-jobs.md"
"""The page that ``tests/data/test_batch_jobs_page.py`` runs, since it needs a bucket."""


def run_page(page, folder):
    return run(sys.executable, "-m", "tests.support.pages", page, cwd=folder, check=False)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.name != ON_A_STORE], ids=lambda page: page.name
)
def test_examples_run(page, models, tmp_path):
    text = page.read_text()
    if not examples_in(text):
        pytest.skip("the page has no example to run")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "models").mkdir()
    for name in model_files().keys() & set(re.findall(r"\bmodels/(\w+)", text)):
        model = models(name)
        copy = shutil.copytree if model.is_dir() else shutil.copy
        copy(model, tmp_path / "models" / model.name)

    result = run_page(page, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\(([-./\w]*)(?:#([-\w]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_files_that_contributors_are_sent_to_exist():
    paths = [path for top in ("tfc", "tests", "scripts") for path in (ROOT / top).rglob("*")]
    sources = [path.as_posix() for path in (*paths, *ROOT.iterdir()) if path.suffix != ".pyc"]
    text = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`([\w/]+\.(?:py|c|h)|[\w/]+/)`", text)
    assert named
    assert [name for name in named if not any(f"/{name}" in source for source in sources)] == []


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("```python\nx / 0\n```", "ZeroDivisionError"),
        ("```pycon\n>>> x + 1\n3\n```", "Got:\n    2"),
        ("```console\n$ tfc \\\n    no-such-command | cat\n```", "invalid choice"),
    ],
    ids=["python", "pycon", "console"],
)
def test_a_wrong_example_fails_unless_marked(block, complaint, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n\n{block}\n")
    result = run_page(page, tmp_path)
    assert result.returncode == 1
    assert complaint in result.stdout + result.stderr

    page.write_text(f"<!-- not run: it is wrong -->\n{block}\n")
    assert run_page(page, tmp_path).returncode == 0
