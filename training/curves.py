"""Learning curves, as a table."""

import csv
import io

from training.environment.task import Task
from training.trainer import Checkpoint


def as_csv(task: Task, curve: list[Checkpoint]) -> bytes:
    """A row for each checkpoint. No heading starts with a name, which could read as a formula."""
    names = task.config.names
    headings = ["method", "step", "loss", "temperature"]
    headings += [f"{key}:{name}" for key in ("violation_rate", "missed_fraction") for name in names]
    headings += [f"multiplier:{names[index]}" for index in task.budgeted]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    for each in curve:
        classes = each.validation.classes
        figures = [each.validation.loss, each.temperature]
        figures += [c.violation_rate for c in classes] + [c.missed_fraction for c in classes]
        figures += each.multipliers or [0] * len(task.budgeted)
        writer.writerow([each.method, each.step, *(f"{figure:.6g}" for figure in figures)])
    return text.getvalue().encode()
