"""Draw docs/dice_against_time.png from the table "Against other tools" in docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"

if __name__ == "__main__":
    section = (DOCS / "benchmarks.md").read_text("utf-8").partition("## Against other tools")[2].partition("\n## ")[0]
    titles, _, *rows = (
        [cell.strip(" *`") for cell in line.split("|")[1:5]] for line in section.splitlines() if "|" in line
    )
    figure = Figure(figsize=(12, 4), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, 3), 1):
        for row in rows:
            dice, time = (float(part.strip(" *")) for part in row[column].split("/"))
            axes.scatter(time, dice, color="C0" if "general" in row[0] or "trained" in row[0].lower() else "gray")
            name, side, gap = ("--fast", "right", -6) if "--fast" in row[0] else (row[0].replace("`", ""), "left", 6)
            axes.annotate(name, (time, dice), (gap, -2), textcoords="offset points", fontsize=8, ha=side)
        axes.set(title=titles[column], xscale="log", xlim=(0.1, 40), xlabel="time, relative to greedy", ylabel="Dice %")
    figure.savefig(DOCS / "dice_against_time.png", dpi=80)
