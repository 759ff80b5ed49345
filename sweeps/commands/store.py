from typing import TYPE_CHECKING, Annotated

import typer

from sweeps import DEFAULT_HOME
from sweeps.commands.options import HomeFolder, StoreUri

if TYPE_CHECKING:
    from sweeps.store.cleanup import Inventory

MOST_LISTED = 40


def store(
    home: HomeFolder = DEFAULT_HOME,
    store: StoreUri = None,
    drop: Annotated[bool, typer.Option("--drop", help="Drop what no sweep refers to.")] = False,
    forget: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Forget this sweep, and then drop. Its report stays."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Show the store's size per sweep, and drop what no sweep refers to."""
    from rich.filesize import decimal

    from sweeps.home import Home
    from sweeps.stages.kinds import KINDS
    from sweeps.store.cleanup import Inventory

    opened = Home.at(home, store).store()
    inventory = Inventory(opened, KINDS, forget or [])
    _show_sweeps(inventory)
    unused = inventory.unused()
    total = decimal(sum(unused.values()))
    if not (unused or forget):
        print("There is nothing to drop.")
        return
    print(f"\n{total} that no {'other ' if forget else ''}sweep refers to:")
    listed = sorted(unused, key=lambda path: -unused[path])
    for path in listed[:MOST_LISTED]:
        print(f"{decimal(unused[path]):>12}  {path}")
    if smaller := listed[MOST_LISTED:]:
        print(
            f"{decimal(sum(map(unused.__getitem__, smaller))):>12}  {len(smaller):,} smaller ones"
        )
    if not (drop or forget):
        print("Add --drop to drop it.")
        return
    question = f"Forget {', '.join(forget)} and drop {total}?" if forget else f"Drop {total}?"
    if not yes:
        typer.confirm(question, abort=True)
    # A run may have started while we waited for the answer.
    print(f"Dropped {decimal(Inventory(opened, KINDS, forget or []).drop(unused))}.")


def _show_sweeps(inventory: Inventory) -> None:
    from rich.filesize import decimal

    print(f"{inventory.store.uri} holds {decimal(inventory.size)}.")
    if usages := inventory.usages():
        print(f"\n{'size':>12}{'its alone':>12}  sweep")
    for usage in usages:
        origin = f" ({usage.sweep.origin})" if usage.sweep.origin else ""
        state = ", running" if usage.running else ""
        print(
            f"{decimal(usage.size):>12}{decimal(usage.own):>12}  {usage.sweep.name}{origin}{state}"
        )
