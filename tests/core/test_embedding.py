import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_documented_example_prints_what_the_page_says(tmp_path, monkeypatch, capsys):
    (tmp_path / "site.toml").write_text(block("configuration.md", "toml"))
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(block("embedding.md", "python"), names)
    assert capsys.readouterr().out == block("embedding.md", "text")
    reports = names["scheduler"].report()
    assert [len(queue) for queue in names["queues"]] == [each.queued for each in reports]
    assert len(names["wire"]) == sum(each.sent for each in reports)
