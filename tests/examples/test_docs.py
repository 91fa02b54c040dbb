"""The examples in the docs and the docstrings run, and the links lead somewhere."""

import doctest
import re
from pathlib import Path

import jax.numpy as jnp
import pytest

import jax_ext

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    pytest.param(block, id=page.name)
    for page in PAGES
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
]


@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize("block", BLOCKS)
def test_a_code_block_runs(block):
    exec(block, {})


@pytest.mark.parametrize("name", jax_ext.__all__)
def test_a_docstrings_example_holds(name):
    function = getattr(jax_ext, name)
    (example,) = doctest.DocTestFinder().find(function, globs={"jnp": jnp, name: function})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_within_the_project_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?(.*?)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)
