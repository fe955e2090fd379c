"""Links lead somewhere, and the README's figures are those of the result files."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CARD = ROOT / "hyperkendall/assets/lidc/README.md"
CHAPTERS = [*ROOT.glob("nbs/*.ipynb"), *ROOT.glob("nbs/[!.]*/*.ipynb")]


def prose(path):
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return text
    cells = json.loads(text)["cells"]
    return "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")


def result(name):
    return json.loads((ROOT / f"figures/results/{name}.json").read_bytes())


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.+)", prose(path))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", prose(page))
    return [((page.parent / file if file else page).resolve(), anchor) for file, anchor in found]


def test_every_relative_link_leads_to_a_file_and_a_heading():
    pages = [*ROOT.glob("*.md"), ROOT / "figures/README.md", *CHAPTERS]
    found = [(page.name, *link) for page in pages for link in links(page)]
    assert len(found) > 50
    assert not [(n, f.name, a) for n, f, a in found if not f.exists() or a and a not in anchors(f)]


def test_the_verdicts_link_every_chapter_that_marks_a_departure():
    linked = {file for page in ROOT.glob("nbs/*/*_verdict.ipynb") for file, _ in links(page)}
    marked = {path.resolve() for path in CHAPTERS if "**Departure from" in prose(path)}
    assert marked and marked <= linked


@pytest.mark.parametrize("page", [ROOT / "README.md", CARD], ids=["readme", "card"])
def test_the_quoted_lidc_scores_are_the_recorded_ones(page):
    scores = result("lidc-shipped")["test"]
    for name in ["ged", "hm_iou"]:
        assert f"{scores[name]:.3f} ± {scores['errors'][name]:.3f}" in prose(page)


def test_the_quoted_times_and_validation_scores_are_the_recorded_ones():
    for page, name in [(ROOT / "README.md", "camvid-resnet18"), (CARD, "lidc-shipped")]:
        assert f"{result(name)['training']['seconds'] / 60:.0f} minutes" in prose(page)
    scores = result("lidc-shipped")["val"]
    for name in ["ged", "hm_iou"]:
        assert f"{scores[name]:.3f} ± {scores['errors'][name]:.3f}" in prose(CARD)


def test_the_quoted_camvid_scores_are_the_recorded_ones():
    scores, readme = result("camvid-resnet18")["test"], prose(ROOT / "README.md")
    assert f"{100 * scores['miou']:.1f} mIoU" in readme
    for name in ["radius", "top-probability"]:
        assert f"{scores['uncertainty'][name]['auroc']:.2f}" in readme


def test_the_quoted_sizes_and_volumes_are_the_recorded_ones():
    readme, volumes = prose(ROOT / "README.md"), result("hippocampus")
    nodules, minutes = result("lidc-shipped")["test"], volumes["training"]["seconds"] / 60
    assert f"Dice of {volumes['test']['dice']:.3f} after {minutes:.0f} minutes" in readme
    assert f"{volumes['test']['size_coverage']:.0%} on the hippocampus" in readme
    assert f"{nodules['size_coverage']:.0%} of the true sizes" in readme
    assert f"{nodules['size_coverage']:.0%} of the raters'" in prose(CARD)
    assert "{:.2f} to {:.2f} times".format(*nodules["size_bounds"]) in prose(CARD)


def test_the_shipped_run_is_the_recorded_one():
    shipped = json.loads((CARD.parent / "result.json").read_bytes())
    assert shipped == result("lidc-shipped")["training"]
    calibration = json.loads((CARD.parent / "calibration.json").read_bytes())
    assert calibration == result("lidc-shipped")["calibration"]
    assert (CARD.parent / "model.safetensors").stat().st_size < 5e6


def test_the_readme_quotes_the_verdicts_as_they_stand():
    readme = prose(ROOT / "README.md")
    for paper, claim, quoted in [
        ("hyperul", "HyperUL-CE beats CE |", r"\S+ \[.*?\] mIoU points"),
        ("kendall", "raters' answers |", r"Kendall [\d.]+, Gaussian \d\.\d+"),
    ]:
        _, row = prose(ROOT / f"figures/{paper}-verdicts.md").split(claim, 1)
        assert re.search(quoted, row)[0] in readme


def test_the_verdict_chapters_show_the_current_tables():
    shown = {
        "".join(output["data"].get("text/markdown", []))
        for path in ROOT.glob("nbs/*/*_verdict.ipynb")
        for cell in json.loads(path.read_bytes())["cells"]
        for output in cell.get("outputs", [])
        if "data" in output
    }
    tables = list(ROOT.glob("figures/*-table-*.md"))
    assert tables and not [path.name for path in tables if prose(path) not in shown]


def test_a_title_cell_holds_only_the_title_and_its_summary():
    """The book makes that cell the page's heading, and drops anything else in it."""
    for path in CHAPTERS:
        first = "".join(json.loads(path.read_bytes())["cells"][0]["source"])
        assert re.fullmatch(r"# .+\n\n> .+", first), path.name
