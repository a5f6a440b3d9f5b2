"""The tests and diagnostics that `train` is asked for. A refusal does not cost the run."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from torch_logreg.core.errors import InputError
from torch_logreg.results import questions
from torch_logreg.results.coefficients import Report, coefficient_columns
from torch_logreg.results.frames import as_frame
from torch_logreg.results.result import FitResult
from torch_logreg.results.saving import COEFFICIENTS_FILE, INFLUENCE_FILE, SUSPECTS_FILE

if TYPE_CHECKING:
    from torch_logreg.cli.train import TrainOptions

_SUSPECTS = 1000


class Questions:
    def __init__(self, given: "TrainOptions") -> None:
        self.given = given
        self.refusals: list[str] = []

    def report(self, result: FitResult) -> Report:
        given, records = self.given, questions.as_records

        def anova() -> list[dict[str, Any]]:
            test = questions.default_test(result)
            return [row | {"test": test} for row in records(questions.anova(result, test))]

        def test(text: str) -> list[dict[str, Any]]:
            return [records(questions.hypothesis_test(result, text))[0] | {"hypothesis": text}]

        asked = {
            "anova": given.anova and self._answer("--anova", anova),
            "tests": sum((self._answer("--test", test, h) or [] for h in given.test or ()), []),
            "effects": given.effects
            and self._answer(
                "--effects", lambda: records(questions.effects(result, None, given.level))
            ),
            "vif": given.vif and self._answer("--vif", lambda: records(questions.vif(result))),
        }
        profiled = given.profile and self._answer(
            "--profile", result.to_dict, None, None, given.level, "profile"
        )
        report = profiled or result.to_dict(level=given.level)
        return report | {"asked": {name: rows for name, rows in asked.items() if rows}}

    def files(self, result: FitResult, report: Report) -> Iterator[tuple[str, Any]]:
        """Their names, and their frames."""
        yield COEFFICIENTS_FILE, as_frame(coefficient_columns(report), for_pandas=False)
        if result.has_suspects:
            yield SUSPECTS_FILE, result.suspects(_SUSPECTS)
        if self.given.influence:
            if (frame := self._answer("--influence", result.influence)) is not None:
                yield INFLUENCE_FILE, frame

    def _answer(self, option: str, ask: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return ask(*arguments)
        except InputError as error:
            self.refusals.append(f"{option} has no answer. {error}")
            return None
