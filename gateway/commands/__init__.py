"""`csac-gateway`. Commands parse, call and print, and import their work only when they run."""

from gateway import terminal
from gateway.commands import operate, serve, setup, trial

app = terminal.application("Schedule classes of packets over one link, within their deadlines.")
for command in (
    *(trial.demo, setup.init, setup.keygen, setup.check, serve.run, serve.receive, trial.loadgen),
    *(operate.status, operate.swap, operate.rollback, operate.reload, operate.record),
):
    app.command()(command)


def main() -> None:
    terminal.run(app)
