"""`csac-train`. Each command imports what it needs as it runs, so that help appears at once."""

from gateway.system import terminal
from training.commands.evaluate import evaluate
from training.commands.retrain import retrain
from training.commands.train import train

app = terminal.application("Train scheduling policies, and compare them with the rules.")
app.command()(train)
app.command()(evaluate)
app.command()(retrain)


def main() -> None:
    terminal.run(app)
