"""For MkDocs: write the commands' reference from the code, and carry along the files that the pages link to."""

import re
from pathlib import Path

import typer
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from typer.cli import get_docs_for_click

from wsi_pipeline.cli.main import app

ROOT = Path(__file__).parents[1]
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    text = "".join(page.content_string for page in files.documentation_pages())
    for name in set(LINK_OUT_OF_DOCS.findall(text)):
        files.append(File.generated(config, _address(name), abs_src_path=str(ROOT / name)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = LINK_OUT_OF_DOCS.sub(lambda link: f"]({_address(link[1])})", markdown)
    return re.sub("<!-- commands -->", lambda _: _commands(), markdown)


def _address(name: str) -> str:
    """A browser shows text, and would download most other kinds."""
    return f"source/{name}" if name.endswith(".ipynb") else f"source/{name}.txt"


def _commands() -> str:
    command = typer.main.get_command(app)
    text = get_docs_for_click(obj=command, ctx=typer.Context(command), name="wsi-pipeline")
    return re.sub(r"\* `--help`.*\n", "", text[text.index("\n## ") :])
