"""Every benchmark, and the chart of launches: python3 benchmarks/all.py target/release --chart docs/launch.svg"""

import argparse
import subprocess
import sys
from html import escape
from pathlib import Path

SCRIPTS = ["launch", "scale", "broker", "toolchains", "proxy", "wasm"]
WIDTH, LABELS, FIGURES, ROW = 720, 170, 70, 26


def chart(report: str) -> str:
    """From the table of launch.py that has every peer."""
    table = next(block for block in report.split("\n\n") if "| porta run, as an agent |" in block)
    cells = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    added = sorted((float(row[2]), row[0]) for row in cells if row[0] != "bare")
    scale, height = (WIDTH - LABELS - FIGURES) / added[-1][0], ROW * (len(added) + 1) + 16
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{LABELS}" y="20" font-weight="bold">Time added to a launch; less is better</text>',
    ]
    for index, (ms, name) in enumerate(added, 1):
        top, length, colour = ROW * index + 8, ms * scale, "#1f6feb" if name.startswith("porta") else "#9aa0a6"
        parts += [
            f'<text x="{LABELS - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length:.1f}" height="{ROW - 7}" fill="{colour}"/>',
            f'<text x="{LABELS + length + 6:.1f}" y="{top + 14}">{ms:.1f} ms</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta and its helpers")
    parser.add_argument("--chart", type=Path, help="where to write an SVG")
    parser.add_argument("--only", nargs="+", choices=SCRIPTS, default=SCRIPTS)
    arguments = parser.parse_args()
    failed = []
    for name in arguments.only:
        script = Path(__file__).with_name(f"{name}.py")
        ran = subprocess.run(
            [sys.executable, script, arguments.binaries], stdout=subprocess.PIPE, text=True, check=False
        )
        print(f"## {name}\n\n{ran.stdout}", flush=True)
        if ran.returncode != 0:
            failed.append(name)
        elif name == "launch" and arguments.chart:
            arguments.chart.write_text(chart(ran.stdout))
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
