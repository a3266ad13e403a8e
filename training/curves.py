"""Learning curves, as a table."""

import csv
import io

from training.environment.task import Constraint, Task
from training.trainer import Checkpoint


def as_csv(task: Task, curve: list[Checkpoint]) -> bytes:
    """A row for each checkpoint. No heading starts with a name, which could read as a formula."""
    names = task.config.names
    headings = ["method", "step", "loss", "temperature"]
    headings += [f"{key}:{name}" for key in ("violation_rate", "missed_fraction") for name in names]
    for key in "multiplier", "cost_value":
        headings += [f"{key}{_suffix(task, each)}:{names[each.owner]}" for each in task.constraints]
    headings += ["reward_value", "reward_critic_loss", "cost_critic_loss"]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    for each in curve:
        classes = each.validation.classes
        figures = [each.validation.loss, each.progress.temperature]
        figures += [c.violation_rate for c in classes] + [c.missed_fraction for c in classes]
        value, cost_values, *errors = each.progress.estimates
        figures += [*each.progress.multipliers, *cost_values, value, *errors]
        method = "trimmed" if each.is_trimmed else "csac"
        writer.writerow([method, each.progress.step, *(f"{figure:.6g}" for figure in figures)])
    return text.getvalue().encode()


def _suffix(task: Task, constraint: Constraint) -> str:
    """Tells a class's second constraint from its first."""
    has_budget = task.config.classes[constraint.owner].budget is not None
    return "_missed" if has_budget and constraint.counts == "missed" else ""
