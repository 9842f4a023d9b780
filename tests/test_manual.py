import re

import yaml

from spotatlas.config import Settings
from tests.manual import PAGES, RUN_BY, commands, examples
from tests.project import ROOT, merged


def test_every_block_of_commands_is_run_by_a_test():
    assert sorted(map(commands, RUN_BY)) == sorted(examples("sh"))
    for words, runner in RUN_BY.items():
        assert runner == "make itself" or f'commands("{words}")' in (ROOT / runner).read_text()


def test_every_piece_of_config_is_valid():
    shipped = yaml.safe_load((ROOT / "config/config.yaml").read_text())
    for example in examples("yaml"):
        assert Settings(**merged(shipped, yaml.safe_load(example))) != Settings(**shipped)


def test_every_link_leads_to_a_file_and_a_heading():
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
                assert anchor in anchors, f"{page.name}: {file}#{anchor}"
