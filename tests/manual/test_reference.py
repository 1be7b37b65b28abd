"""The manual names what the code has, and its links lead somewhere."""

import re

import pytest

import agentseek
from agentseek.core.config.file import VARIABLES, Config
from tests.manual.pages import ROOT, text_of

PAGES = [f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md"))]
COMMANDS = {file.stem for file in ROOT.glob("[a-z]*/management/commands/[a-z]*.py")}


def anchors_of(file):
    headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md", *PAGES])
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_readmes_table_has_every_page():
    assert sorted(re.findall(r"^\| \[.*?\]\((docs/.*?)\)", text_of("README.md"), re.M)) == PAGES


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("docs/configuration.md", {*VARIABLES, *COMMANDS}),
        ("docs/public-api.md", set(agentseek.__all__)),
        ("docs/support.md", set(Config.model_fields) - {"file"}),
    ],
)
def test_a_reference_page_has_a_row_for_every_name(page, names):
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", text_of(page), re.MULTILINE))
    assert names - set(re.findall(r"`(\w+)[`.]", first_cells)) == set()
