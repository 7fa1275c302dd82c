import sys

from harness import ROOT

sys.path.append(str(ROOT / "benchmarks"))
