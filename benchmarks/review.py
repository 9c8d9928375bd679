"""Time to compile and to diff: python3 benchmarks/review.py target/release"""

import argparse
from pathlib import Path

from harness import medians, print_machine, print_table, sh, world


def write_policy(name: str, rules: int) -> None:
    """Closed paths, readable paths inside them, protected paths and hosts, in equal parts."""
    numbers = range(rules // 4)
    closed = [f"~/data/{n % 50}/{n}" for n in numbers]
    Path(name).write_text(
        f"[sandbox]\ndeny-read = {closed}\nallow-read = {[f'{path}/open' for path in closed]}\n"
        f"protect = {[f'~/kept/{n}' for n in numbers]}\n"
        f"[proxy]\nallow = {[f'*.h{n}.example.com' for n in numbers]}\n"
    )
    sh(f"cp {name} copy-{name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory that holds porta")
    parser.add_argument("--runs", type=int, default=300)
    arguments = parser.parse_args()
    with world(arguments.binaries.resolve()):
        print_machine()
        sh("cp porta.toml copy-porta.toml")
        rows = []
        for rules in (0, 1_000, 10_000):
            name = f"{rules}.toml" if rules else "porta.toml"
            if rules:
                write_policy(name, rules)
            commands = {
                "version": ["porta", "--version"],
                "compile": ["porta", "compile", name],
                "diff": ["porta", "diff", name, f"copy-{name}"],
            }
            times = medians(commands, max(arguments.runs // 30, 5) if rules else arguments.runs)
            rows.append([f"{rules:,} more rules" if rules else "The default", *(f"{ms:.2f}" for ms in times.values())])
        print_table(["Policy", "porta --version, ms", "compile, ms", "diff, ms"], rows)


if __name__ == "__main__":
    main()
