"""Runs the sweeps behind docs/findings.md, prints its tables and draws its figures.

python -m benchmarks.findings [STUDY]...

Sweeps go to runs/findings under the current folder, where finished runs are reused.
"""

import sys

from benchmarks.findings import airtime, balanced, dflaa, moving, sapef
from benchmarks.measuring import HERE

TOPICS = dflaa, moving, sapef, balanced, airtime

if __name__ == "__main__":
    studies = {study.__name__: study for topic in TOPICS for study in topic.STUDIES}
    for name in sys.argv[1:] or studies:
        if (figure := studies[name]()) is not None:
            figure.savefig(HERE.parent / "docs" / "figures" / f"{name}.png", dpi=180)
