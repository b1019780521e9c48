"""Text as LaTeX."""

import unicodedata

GREEK, CAPITALS = "αβγδεζηθικλμνξπρστυφχψω", "ΓΔΘΞΠΣΦΨΩ"

SIGNS = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        # After a row's end, LaTeX would take these as arguments of the line break.
        **{sign: f"{{{sign}}}" for sign in "[*"},
        **{sign: f"$\\{unicodedata.name(sign).split()[-1].lower()}$" for sign in GREEK},
        **{sign: f"$\\{unicodedata.name(sign).split()[-1].title()}$" for sign in CAPITALS},
        "λ": r"$\lambda$",
        "Λ": r"$\Lambda$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "∞": r"$\infty$",
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "→": r"$\to$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        "\n": " ",
        "\r": " ",
    }
)


def escaped(text: str) -> str:
    return text.translate(SIGNS)
