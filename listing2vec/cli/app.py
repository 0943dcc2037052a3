"""The table of commands. A command imports what it needs when it runs, so that help is quick."""

import typer

app = typer.Typer(
    help="Listing embeddings from click logs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
export = typer.Typer(help="Write vectors, neighbours or ranking features.", no_args_is_help=True)
app.add_typer(export, name="export")
