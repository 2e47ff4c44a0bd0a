import re
import runpy

import pytest
from helpers import ROOT

from docs import tables
from sipcv.bench.timing import Measure


@pytest.mark.extras
def test_api_reference_matches_docstrings(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "docs")
    expected = runpy.run_path(ROOT / "docs" / "build.py")["render_reference"]()
    assert (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == expected, "run: python docs/build.py"


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_generated_tables_match_recorded_results(page):
    text = page.read_text(encoding="utf-8")
    assert len(tables.BLOCK_PATTERN.findall(text)) == text.count("<!-- generated") > 0
    assert text == tables.render_pages()[page], "run: python docs/build.py"


def test_stale_table_is_replaced_and_names_the_fastest_baseline():
    times = {"sipcv": 4000, "sipcv, two threads": 1, "reading alone": 2, "slow": 9000, "fast": 2000}
    results = {"overview": [Measure("predict", tool, value) for tool, value in times.items()]}
    text = tables.update_tables("before\n<!-- generated: overview -->\nstale\n<!-- end -->\nafter", results)
    assert text.startswith("before\n<!-- generated: overview -->\n\n| task |")
    assert text.endswith("| predict | 4 s | fast | 2 s | **0.50×** |\n\n<!-- end -->\nafter")


def test_table_omits_unrecorded_suites_and_rejects_renamed_tasks():
    columns = {"AP": ("ranking feed", "flood"), "recall": ("cascade", "recall")}
    results = {"feed": [Measure("flood", "script", 0.5, "AP")]}
    assert tables.render_by_tool(results, "", columns).endswith("\n| script | 0.500 |  |")
    assert tables.render_by_tool({}, "", columns) == "No results are recorded."
    with pytest.raises(ValueError, match="no recorded task of 'feed' matches 'person'"):
        tables.render_by_task(results, "", "feed", "person")


def test_recorded_results_contain_no_absolute_paths():
    assert tables.RESULT_PATHS
    for path in tables.RESULT_PATHS:
        assert re.findall(r'[" =](?:/\w|[A-Z]:\\)', path.read_text(encoding="utf-8")) == []


def collect_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_resolve_to_files_and_headings():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "sipcv" / "models" / "README.md"]
    links = []
    for page in pages:
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            links.append((page.parent / path if path else page, anchor))
    assert len(links) > 20
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path, anchor) for path, anchor in links if anchor and anchor not in collect_anchors(path)] == []
