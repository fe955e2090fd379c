"""Links lead somewhere, and the README's figures are those of the result files."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CARD = ROOT / "hyperkendall/assets/lidc/README.md"


def prose(path):
    text = path.read_text("utf-8")
    if path.suffix == ".md":
        return text
    cells = json.loads(text)["cells"]
    return "\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "markdown")


def result(name):
    return json.loads((ROOT / f"figures/results/{name}.json").read_bytes())


def test_every_relative_link_leads_to_a_file():
    pages = [ROOT / "README.md", ROOT / "figures/README.md", *ROOT.glob("nbs/**/[!.]*.ipynb")]
    links = [
        (page, target)
        for page in pages
        if ".ipynb_checkpoints" not in page.parts
        for target in re.findall(r"\]\((?!http)([\w./-]+)[#)]", prose(page))
    ]
    assert len(links) > 50
    assert not [(p.name, target) for p, target in links if not (p.parent / target).exists()]


@pytest.mark.parametrize("page", [ROOT / "README.md", CARD], ids=["readme", "card"])
def test_the_quoted_lidc_scores_are_the_recorded_ones(page):
    scores = result("lidc-kendall-mixture")["test"]
    for name in ["ged", "hm_iou"]:
        assert f"{scores[name]:.3f} ± {scores['errors'][name]:.3f}" in prose(page)


def test_the_quoted_camvid_scores_are_the_recorded_ones():
    scores, readme = result("camvid-resnet18")["test"], prose(ROOT / "README.md")
    assert f"{100 * scores['miou']:.1f} mIoU" in readme
    for name in ["radius", "top-probability"]:
        assert f"{scores['uncertainty'][name]['auroc']:.2f}" in readme


def test_the_shipped_run_is_the_recorded_one():
    shipped = json.loads((CARD.parent / "result.json").read_bytes())
    assert shipped == result("lidc-kendall-mixture")["training"]
    assert (CARD.parent / "model.safetensors").stat().st_size < 5e6
