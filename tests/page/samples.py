from pathlib import Path

ASSAY = (Path(__file__).parents[2] / "examples" / "assay.csv").read_text()
#: Level = 1 + 2 Time, exactly.
LINE = "Time\tLevel\n0\t1\n1\t3\n2\t5\n3\t7\n4\t9\n"
#: y = t², roughly.
SQUARES = "t,y\n" + "".join(f"{t},{t * t + (t * 7 % 5 - 2) / 8}\n" for t in range(12))
