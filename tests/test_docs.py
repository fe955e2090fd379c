"""Links lead somewhere, and the README's figures are those of the result files."""

import json
import re
from pathlib import Path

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


def test_the_readme_quotes_the_recorded_scores():
    readme, streets = prose(ROOT / "README.md"), result("camvid-dinov2")
    nodules, minutes = result("lidc-shipped")["test"], streets["training"]["seconds"] / 60
    assert f"{nodules['ged']:.3f} ± {nodules['errors']['ged']:.3f}" in readme
    assert f"{100 * streets['test']['miou']:.1f} mIoU" in readme
    assert f"{100 * result('camvid-dinov2-seed1')['test']['miou']:.1f} with another" in readme
    assert f"{minutes:.0f} minutes" in readme


def test_the_model_card_quotes_the_recorded_scores():
    card, record = prose(CARD), result("lidc-shipped")
    assert f"{record['training']['seconds'] / 60:.0f} minutes" in card
    for scores in [record["val"], record["test"]]:
        for name in ["ged", "hm_iou"]:
            assert f"{scores[name]:.3f} ± {scores['errors'][name]:.3f}" in card
    assert f"{scores['size_coverage']:.0%} of the raters'" in card
    assert "{:.2f} to {:.2f} times".format(*scores["size_bounds"]) in card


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


def test_each_teaching_chapter_has_a_picture_references_and_folded_answers():
    exempt = ("verdict", "comparison", "shipped", "measured")  # which report results
    chapters = [p for p in ROOT.glob("nbs/[234]_*/*.ipynb") if not p.stem.endswith(exempt)]
    assert len(chapters) > 20
    for path in chapters:
        cells = json.loads(path.read_bytes())["cells"]
        outputs = [output for cell in cells for output in cell.get("outputs", [])]
        answers = [cell for cell in cells if "#| code-fold: true\n" in cell["source"]]
        assert any("image/png" in output.get("data", {}) for output in outputs), path.name
        assert {"exercises", "references"} <= anchors(path) and answers[1:], path.name
        assert all(cell["metadata"]["jupyter"]["source_hidden"] for cell in answers), path.name


def test_each_plumbing_chapter_is_short_and_shows_its_code_at_work():
    chapters = list(ROOT.glob("nbs/[5-9]_*/*.ipynb"))
    assert len(chapters) > 50
    for path in chapters:
        cells = json.loads(path.read_bytes())["cells"]
        _imports, *exported = (c["source"] for c in cells if c["source"][0] == "#| export\n")
        assert sum(bool(line.strip()) for cell in exported for line in cell[1:]) <= 250, path.name
        assert any(cell.get("outputs") for cell in cells), path.name


def test_no_chapter_shows_a_path_of_the_machine_that_ran_it():
    local = re.compile(r"site-packages|/tmp/|/var/folders/")
    assert not [path.name for path in CHAPTERS if local.search(path.read_text("utf-8"))]
