import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("clients/*/README.md")]


def test_the_readme_s_programs_and_commands_work(sidecar):
    programs = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    printed = [
        subprocess.check_output([sys.executable, "-c", program], env=sidecar.env, text=True)
        for program in programs
    ]
    assert "free" in printed[1]
    assert "succeeded" in sidecar.cli("ps", "--all").stdout
    assert "Check the disk" in sidecar.cli("explain", "r1").stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {ROOT / path for path in re.findall(r"\]\((docs/[^)#]*)", PAGES[0].read_text())}
    assert set(ROOT.glob("docs/**/*.md")) - linked == set()
