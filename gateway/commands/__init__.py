"""`csac-gateway`. Commands parse, call and print, and import their work only when they run."""

from gateway.commands import demo, operate, serve, setup
from gateway.system import terminal

app = terminal.application("Schedule classes of packets over one link, within their deadlines.")
for command in (
    *(demo.demo, setup.init, setup.keygen, setup.check, setup.compile),
    *(serve.run, serve.receive, demo.loadgen),
    *(operate.status, operate.swap, operate.rollback, operate.reload, operate.record),
):
    app.command()(command)


def main() -> None:
    terminal.run(app)
