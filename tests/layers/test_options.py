"""The public options, their types and the settings that hold them agree."""

import inspect
from dataclasses import fields

import pytest
from conftest import ROOT

import torch_logreg as tl
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.inputs.settings import DataSettings
from torch_logreg.options import Options
from torch_logreg.runs.specification import RunSettings
from torch_logreg.selection.settings import HeldOutSettings


def test_every_setting_is_a_typed_and_documented_option():
    kinds = DataSettings, FitSettings, HeldOutSettings, RunSettings
    settings = {field.name for kind in kinds for field in fields(kind)} - {
        "tune",
        "ridge",
        "is_path",
    }
    assert settings == set(Options.__annotations__)
    assert settings == set(inspect.signature(tl.fit).parameters) - {"X", "y"}
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in settings if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("function", "name"), [(tl.fit, "tune"), (tl.fit_cv, "fold"), (tl.fit_path, "log_dir")]
)
def test_an_unknown_option_is_named(function, name):
    with pytest.raises(TypeError, match=name):
        function([[0.0], [1.0]], [0, 1], **{name: 1})
