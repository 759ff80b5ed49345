"""Which stages each sweep refers to, kept in the store so that the rest can be dropped."""

import json
from typing import TYPE_CHECKING

from sweeps.home import Home
from sweeps.keys import digest

if TYPE_CHECKING:
    from sweeps.ledger import Ledger

FOLDER = "sweeps"


def keep(home: Home, ledger: "Ledger") -> None:
    name = ledger.spec.name
    folders = sorted({stage.folder for stage in (*ledger.inspections, *ledger.stages)})
    # Several homes may share a store, each with its own sweep of one name.
    owner = digest([name, str(home.path) if home.store_uri else ""])
    text = json.dumps({"name": name, "stages": folders}, indent=1)
    ledger.store.publish(f"{FOLDER}/{owner}.json", text.encode())
