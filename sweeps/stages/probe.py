"""Runs a user's model or criterion once, to learn what its key must hold besides its text."""

from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import BaseModel

import models
from models import imports, user_code
from sweeps.errors import BrokenModel
from sweeps.stages.base import Place, Stage
from sweeps.stages.context import Context
from sweeps.stages.nets import Code, Net, fingerprints
from sweeps.store.keys import unkeyed
from sweeps.store.store import Attempt, Store


class CodeFacts(BaseModel):
    files: dict[str, str | None] = {}  # that it ran, beyond its sources: digest by path
    libraries: dict[str, str] = {}  # version by name
    search_path: tuple[str, ...] = ()
    ends_in_softmax: bool = False


@dataclass(frozen=True, kw_only=True, eq=False)
class ProbeStage(Stage[CodeFacts]):
    KIND, RESULT, STEP, PLACE = "probe", CodeFacts, "Checking the models", Place.SIDE

    code: Code
    classes: int = 0  # of a model; a criterion has neither
    size: int = 0
    search_path: tuple[str, ...] = unkeyed()  # its folder, then sys.path

    def run(self, context: Context, attempt: Attempt) -> CodeFacts:
        import torch  # noqa: F401  before the watch, which it would only slow

        reference, facts = self.code.reference, CodeFacts(search_path=self.search_path)
        with imports.watching(reference, afresh=True) as files:
            # A file that does not load is a fault in the spec.
            function = user_code.load_function(reference)
            if self.classes:
                facts.ends_in_softmax, modules = self._try_model()
            else:
                _try_criterion(function)
                modules = {getattr(function, "__module__", None) or ""}
        facts.files = dict(files)
        facts.libraries = imports.libraries(reference, files, modules)
        return facts

    def stands(self, result: CodeFacts) -> bool:
        if not (result.files or result.libraries):
            return True
        moved = result.search_path != self.search_path
        return not moved and not imports.any_changed(result.files, result.libraries)

    def facts(self, store: Store) -> CodeFacts:
        return self.result(store) if store.find(self) else CodeFacts()

    def keyed_code(self, store: Store) -> Code:
        """Its code with what that imports, as far as is known yet."""
        facts = self.facts(store)
        versions = [f"{name}=={version}" for name, version in facts.libraries.items()]
        return replace(self.code, imports=(*fingerprints(facts.files).values(), *versions))

    def _try_model(self) -> tuple[bool, set[str]]:
        from models.outputs import expose_logits

        reference = self.code.reference
        try:
            model = models.architecture(reference, self.classes, self.size, as_written=True)
        except models.ModelError as error:
            raise BrokenModel(str(error)) from error
        modules = {type(layer).__module__ for layer in model.modules()}
        return expose_logits(model, reference, self.size), modules


def where_last_seen(net: Net, store: Store) -> Net:
    """A stored net, with the folder that its code was last planned in. A project may have moved."""
    code = replace(net.code, imports=())
    facts = ProbeStage(code=code, classes=net.classes, size=net.size, search_path=()).facts(store)
    return replace(net, code=replace(net.code, folder=facts.search_path[0])) if facts.files else net


def _try_criterion(function: object) -> None:
    """For the imports in its body. It may refuse these layers, which are not the model's."""
    from torch import nn

    for layer in (nn.Conv2d(4, 4, 3), nn.Linear(4, 4)):
        with suppress(Exception):
            function(layer)  # type: ignore[operator]
