"""What --help prints: commands and options under headings."""

from collections.abc import Iterable

import click

_WIDEST_FLAG = 26  # A longer one has its help on the next line.


def _write_panels(formatter: click.HelpFormatter, rows: Iterable[tuple[str, str, str]]) -> None:
    panels: dict[str, list[tuple[str, str]]] = {}
    for panel, name, text in rows:
        panels.setdefault(panel, []).append((name, text))
    for panel, own in panels.items():
        with formatter.section(panel):
            formatter.write_dl(own, col_max=_WIDEST_FLAG)


class _WithExample(click.Command):
    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """On one line, so that it can be copied."""
        formatter.write(f"\nExample: {self.epilog}\n")


class PanelledCommand(_WithExample):
    """A command that is listed under its `panel`, as its options are under theirs."""

    panel = ""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [own for own in self.get_params(ctx) if isinstance(own, click.Option)]
        records = ((getattr(own, "panel", "Help"), own.get_help_record(ctx)) for own in options)
        _write_panels(formatter, ((panel, *record) for panel, record in records if record))


class PanelledGroup(_WithExample, click.Group):
    """The application."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands = self.commands.items()
        _write_panels(formatter, ((getattr(c, "panel", ""), n, c.help or "") for n, c in commands))
