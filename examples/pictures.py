"""The picture that the image classifiers save."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from image_data import Split
from matplotlib.figure import Figure
from numpy.typing import NDArray

ROWS, COLUMNS = 3, 6


def save_picture(path: Path, curve: Sequence[float], test: Split, guesses: NDArray[np.int64]) -> None:
    """Draws the loss at each step beside some held-out predictions, of which the last few are mistakes."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(2, 3))
    left, right = figure.add_subfigure(grid[0]), figure.add_subfigure(grid[1])
    left.suptitle("Training loss")
    axes = left.subplots()
    axes.plot(curve, alpha=0.3, linewidth=0.7, label="each batch")
    window = max(1, len(curve) // 40)
    smooth = np.convolve(curve, np.ones(window) / window, "valid")
    axes.plot(np.arange(len(smooth)) + (window - 1) / 2, smooth, color="C0", label=f"mean of {window}")
    axes.set(xlabel="step", ylabel="cross entropy")
    axes.legend(frameon=False)

    correct = guesses == test.labels
    right.suptitle(f"Held-out predictions: {correct.mean():.1%} right (some of the mistakes in red)")
    mistakes = np.flatnonzero(~correct)[:COLUMNS]
    shown = [*np.flatnonzero(correct)[: ROWS * COLUMNS - len(mistakes)], *mistakes]
    cells = list(right.subplots(ROWS, COLUMNS, squeeze=False).flat)
    for cell in cells:
        cell.set_axis_off()
    for cell, i in zip(cells, shown):
        cell.imshow(test.images[i], cmap="gray_r")
        title = f"{guesses[i]}" if correct[i] else f"{guesses[i]}, is {test.labels[i]}"
        cell.set_title(title, color="black" if correct[i] else "tab:red")
    figure.savefig(path, dpi=100)
