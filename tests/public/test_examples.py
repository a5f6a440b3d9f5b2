"""The worked scripts, and every example in the README and the docs."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from PIL import Image
from statsmodels.datasets import anes96
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands_in(page):
    lines = re.findall(r"^torch-logreg (.*)", page.read_text("utf-8"), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def script(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.setattr("sys.argv", [name, str(tmp_path)])
        runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_by_hand(script):
    out = script("by_hand.py")
    assert "probabilities: 0.567 0.512" in out
    assert "0.5: [1, 1]" in out and "0.55: [1, 0]" in out
    rows = re.findall(r"([\d.]+) +(\[., .\]) +([\d.]+)$", out, re.M)
    sizes, classes, losses = zip(*((float(a), b, float(c)) for a, b, c in rows))
    assert classes == ("[1, 0]",) * 5
    assert sizes[0] < sizes[1] < sizes[2] and max(sizes[3:]) < sizes[1]
    assert max(losses[3:]) < losses[2]


def test_geometry(script, tmp_path):
    script("geometry.py")
    pictures = {path.stem: np.asarray(Image.open(path)) for path in tmp_path.glob("*.png")}
    assert pictures.keys() == {"point_to_cost", "boundaries", "three_classes"}
    assert all(picture.std() > 20 for picture in pictures.values())


def test_race(script, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_logreg.runs.figures.draw_all", lambda *_: ())
    script("race.py")
    runs = {path.name: EventAccumulator(str(path)).Reload() for path in tmp_path.iterdir()}
    assert len(runs) == 6 and len({frozenset(run.Tags()["scalars"]) for run in runs.values()}) == 1
    last = {name: run.Scalars("loss/with_penalty")[-1].value for name, run in runs.items()}
    for name, value in last.items():
        assert value == pytest.approx(last["newton"], rel=0.05 if "gd" in name else 1e-6)


def test_few_shot_accuracy_rises(script):
    first, *_, last = map(float, re.findall(r"accuracy (\S+)", script("few_shot.py")))
    assert last > max(first + 0.1, 0.9)


def test_probe_digits(script):
    accuracy = dict(re.findall(r"^(\d) .* ([\d.]+)$", script("probe_digits.py"), re.M))
    assert float(accuracy["1"]) > 0.85 > float(accuracy["4"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in blocks(page, "python"):
        exec(compile(example, str(page), "exec"), names)
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.fixture
def example_files(command):
    """Synthetic stand-ins for the files that the docs' commands name, and one public set."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(200), "spent": rng.gamma(2, 50, 200).round(2)})
    rows["bought"] = np.where(rng.logistic(size=200) + rows.spent / 50 > 2, "yes", "no")
    rows.to_excel("export.xlsx", index=False)
    rows.to_csv("next-month.csv", index=False)
    Path("shards").mkdir()
    for name in "rows.csv", "shards/a.csv":
        rows.rename(columns={"bought": "y"}).to_csv(name, index=False)
    np.save("X.npy", rows[["spent"]].to_numpy())
    np.save("y.npy", (rows.bought == "yes").to_numpy())
    messages = rows.bought.map({"yes": "my card", "no": "a loan"}) + rng.choice(
        [" now", " please"], 200
    )
    pd.DataFrame({"message": messages, "topic": rows.bought}).to_csv("tickets.csv", index=False)
    anes96.load_pandas().data.to_csv("anes96.csv", index=False)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands_in(page)], ids=lambda page: page.name
)
def test_terminal_examples_run(page, command, example_files):
    if commands_in(page)[0][0] != "train":  # it starts from the README's run
        assert command(*commands_in(PAGES[0])[0]).code == 0
    for arguments in commands_in(page):
        finished = command(*arguments)
        assert finished.code == 0, (arguments, finished.err)


def test_the_probit_example_checks_its_targets():
    names = {}
    exec(next(b for b in blocks(ROOT / "docs/python.md", "python") if "Probit" in b), names)
    with pytest.raises(names["tl"].InputError, match="0 or 1"):
        names["tl"].fit(names["X"], 2 * names["y"] - 1, family=names["Probit"]())


def test_the_readmes_commands_run_and_print_what_it_shows(command):
    lines = [line for block in blocks(PAGES[0], "sh") for line in block.splitlines()]
    runs = [
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("scripts/run")
    ]
    printed = [command(*arguments) for arguments in runs]
    assert len(printed) >= 2 and all(finished.code == 0 for finished in printed)

    def steady(text):  # the last gap is rounding, which differs between machines
        return re.sub(r"gap \S+", "gap", text).splitlines()

    (shown,) = blocks(PAGES[0], "text")
    assert set(steady(shown)) - {"..."} <= set(steady("".join(f.out for f in printed)))
