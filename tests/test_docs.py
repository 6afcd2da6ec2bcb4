"""Run the code in the README, the manual and the docstrings, and check the links between pages."""

import doctest
import importlib
import pkgutil
import re
import runpy
from collections import Counter
from pathlib import Path

import pytest

import fastmlp

ROOT = Path(__file__).parent.parent
MANUAL_PAGES = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL_PAGES]
MODULE_NAMES = [
    module.name
    for module in pkgutil.walk_packages(fastmlp.__path__, "fastmlp.")
    if "_engines" not in module.name
]
CODE_BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
# This also matches fences that CODE_BLOCK does not, such as indented ones and "```py".
PYTHON_FENCE = re.compile(r"(?i)(?:```|~~~) *py(?!con)")


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_python_blocks(text):
    return [code for language, code in CODE_BLOCK.findall(text) if language == "python"]


def find_local_links(text):
    """Return (path, anchor) for each link that is not a URL. Either part can be empty."""
    return re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", CODE_BLOCK.sub("", text))


def find_anchors(text):
    """Return the anchors that GitHub generates for the headings in `text`."""
    anchors = set()
    slug_counts = Counter()
    for heading in re.findall(r"(?m)^#+ +(.*?) *$", CODE_BLOCK.sub("", text)):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        anchors.add(f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug)
        slug_counts[slug] += 1
    return anchors


def find_broken_links(page):
    broken_links = []
    for path, anchor in find_local_links(read_page(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(read_page(target))):
            broken_links.append((path, anchor))
    return broken_links


def is_fastmlp_instance(value):
    return type(value).__module__.partition(".")[0] == "fastmlp"


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if PYTHON_FENCE.search(read_page(page))],
    ids=lambda page: page.name,
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text = read_page(page)
    blocks = find_python_blocks(text)
    assert len(blocks) == len(PYTHON_FENCE.findall(text)), "a Python block would not be run"
    namespace = {"__name__": "__main__"}
    for block_number, block in enumerate(blocks, 1):
        exec(compile(block, f"{page.name}, block {block_number}", "exec"), namespace)
    assert any(map(is_fastmlp_instance, namespace.values())), "no block creates a fastmlp object"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    assert find_broken_links(page) == []


def test_link_check_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("## The `fit` method, again\n```sh\n# comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n## Title\n"
        "[valid](#title) [valid](#title-1) [valid](other.md#the-fit-method-again)\n"
        "[broken](#absent) [broken](other.md#comment) [broken](absent.md)\n"
    )
    assert find_broken_links(page) == [("", "absent"), ("other.md", "comment"), ("absent.md", "")]


def test_readme_links_to_every_page():
    linked_paths = {ROOT / path for path, _ in find_local_links(read_page(ROOT / "README.md"))}
    assert set(MANUAL_PAGES) <= linked_paths


def test_docstring_examples_pass():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULE_NAMES]
    assert sum(result.attempted for result in results) > 10
    assert sum(result.failed for result in results) == 0


def test_api_reference_is_up_to_date():
    generator = runpy.run_path(ROOT / "scripts" / "api_reference.py")
    assert generator["PAGE_PATH"].read_text() == generator["render_page"](), (
        "run scripts/api_reference.py"
    )


def test_quickstart_reaches_expected_accuracy(capsys):
    runpy.run_path(ROOT / "benchmarks" / "quickstart.py", run_name="__main__")
    assert float(re.search(r"test accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 97
