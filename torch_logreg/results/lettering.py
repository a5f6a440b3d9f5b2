"""Users' names in figures: short enough to read, and in a font that has their characters."""

from collections.abc import Iterable
from contextlib import suppress

from matplotlib import font_manager

from torch_logreg.results.text import shortened

_USUAL_FONT = "DejaVu Sans"


class Lettering:
    def __init__(self, names: Iterable[str]) -> None:
        self.fonts = [_USUAL_FONT]
        self.missing = {
            ord(c) for name in names for c in name if c.isprintable() and not c.isascii()
        }
        self.missing -= (
            font_manager.get_font(font_manager.findfont(_USUAL_FONT)).get_charmap().keys()
        )
        if self.missing:
            self._find_fonts()

    def label(self, name: str, stand_in: str, most: int = 28) -> str:
        """`stand_in` is shown where no installed font could draw the name."""
        if any(ord(character) in self.missing for character in name):
            return stand_in
        return shortened(name, most if name.isascii() else most * 2 // 3)

    def _find_fonts(self) -> None:
        def plainness(path: str) -> tuple[bool, bool, str]:
            return "sans" not in path.lower(), "regular" not in path.lower(), path

        for path in sorted(font_manager.findSystemFonts(), key=plainness):
            with suppress(OSError, RuntimeError):  # a file that is no usable font
                font = font_manager.get_font(path)
                if font.scalable and (covered := self.missing & font.get_charmap().keys()):
                    font_manager.fontManager.addfont(path)
                    self.fonts.append(font.family_name)
                    self.missing -= covered
            if not self.missing:
                return
