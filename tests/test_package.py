"""The package is the notebooks' export, and works when installed from a wheel."""

import ast
import os
import shutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]


def modules(root):
    return {p.relative_to(root): p.read_text("utf-8") for p in root.glob("hyperkendall/**/*.py")}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_package_equals_the_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    ours, exported = modules(ROOT), modules(tmp_path)
    assert exported
    stale = [str(name) for name in ours | exported if ours.get(name) != exported.get(name)]
    assert not stale, "Run `make export`, and delete modules whose notebook is gone."


def test_nbdev_clean_changes_nothing_and_the_readme_is_left_alone(tmp_path):
    """These are the steps of nbdev_prepare that follow its export and its tests."""
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    for name in ["settings.ini", "README.md"]:
        shutil.copy(ROOT / name, tmp_path)
    os.utime(tmp_path / "README.md", (0, 0))
    for command in [["nbdev_clean"], ["nbdev_readme", "--chk_time"]]:
        subprocess.run(
            [Path(sys.executable).with_name(command[0]), *command[1:]], cwd=tmp_path, check=True
        )
    files = [Path("README.md"), *(p.relative_to(ROOT) for p in ROOT.glob("nbs/**/*.ipynb"))]
    changed = [f for f in files if (tmp_path / f).read_bytes() != (ROOT / f).read_bytes()]
    assert not [f for f in changed if ".ipynb_checkpoints" not in f.parts], "Run nbdev_clean."


LAYERS = [
    ["basics", "memory", "papers.style"],
    ["geometry"],
    ["losses", "metrics", "data"],
    ["models"],
    ["training"],
    ["papers.embeddings", "papers.results"],
    ["reproduction"],
    ["papers.demo", "papers.timing"],
    ["papers.workloads"],
    ["papers.benchmark"],
    ["printing"],
    ["cli"],
]


def layer(module):
    package = module.partition(".")[0]
    return next((i, n) for i, names in enumerate(LAYERS) for n in names if n in (module, package))


def test_imports_point_only_to_lower_layers():
    edges = set()
    for path, code in modules(ROOT).items():
        module = ".".join(path.with_suffix("").parts)
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.ImportFrom):
                target = resolve_name("." * node.level + node.module, module.rpartition(".")[0])
                if target.startswith("hyperkendall."):
                    edges.add(tuple(layer(name.partition(".")[2]) for name in (module, target)))
    assert len(edges) > 20 and not [(a, b) for a, b in edges if a != b and a[0] <= b[0]]


def test_the_import_is_lazy():
    assert (
        python("-c", "import sys, hyperkendall; print('torch' in sys.modules)").strip() == "False"
    )


def test_training_and_predicting_start_without_the_plotting_libraries():
    program = "import sys, hyperkendall as hk; hk.train, hk.predict; print(*sys.modules)"
    assert not {"seaborn", "matplotlib.pyplot"} & {*python("-c", program).split()}


def test_an_install_with_no_extras_runs_the_demo_and_names_what_it_lacks(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "hyperkendall", source / "hyperkendall")
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, source)
    python("-m", "pip", "install", "--no-deps", "--target", site, source)
    assert modules(site) == modules(ROOT)

    (tmp_path / "lidc.h5").touch()
    program = """
import sys
extras = "escnn geomstats h5py transformers segmentation_models_pytorch monai fastcore"
sys.modules.update(dict.fromkeys(extras.split()))  # as if they weren't installed
import torch, hyperkendall as hk
from hyperkendall.metrics.shape import frechet_mean
from hyperkendall.data import outlines
outlines.shipped_outlines = lambda read=outlines.shipped_outlines: [each[:740] for each in read()]
print(hk.__file__, hk.load("lidc").sample(torch.rand(128, 128), 3).shape, hk.demo("out", steps=2))
print(*hk.check_data("lidc.h5")["problems"])
try:
    frechet_mean(torch.rand(3, 5, 2))
except hk.InputError as error:
    print(error)
"""
    output = python("-c", program, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    ran, hdf5, shapes = output.splitlines()
    assert (
        ran
        == f"{site / 'hyperkendall/__init__.py'} (3, 128, 128) {Path('out/report-synthetic.html')}"
    )
    assert "hyperkendall[hdf5]" in hdf5 and "hyperkendall[shapes]" in shapes


def test_geomstats_leaves_the_process_as_it_was():
    program = """
import logging, torch
from hyperkendall.metrics.shape import frechet_mean
frechet_mean(torch.rand(3, 5, 2))
from geomstats.learning.frechet_mean import FrechetMean
FrechetMean.set = lambda self, usual=FrechetMean.set, **_: usual(self, max_iter=1)  # so it warns
frechet_mean(torch.rand(9, 5, 2))
root = logging.getLogger()
print(root.level, root.handlers, torch.get_default_dtype())
"""
    assert python("-c", program).strip() == "30 [] torch.float32"
