"""Find the results that a table of slides names."""

import os
from collections import defaultdict
from collections.abc import Sequence

from wsi_pipeline.results.catalogue import WorklistRow
from wsi_pipeline.slides.files import name_of


class Lookup:
    def __init__(self, rows: Sequence[WorklistRow]) -> None:
        self._by_name: dict[str, list[WorklistRow]] = defaultdict(list)
        self._by_source: dict[str, list[WorklistRow]] = defaultdict(list)
        self._by_case: dict[str, list[WorklistRow]] = defaultdict(list)
        for row in rows:
            if row.summary.case:
                self._by_case[row.summary.case.casefold()].append(row)
            self._by_source[_as_key(row.summary.source)].append(row)
            for name in {row.name.casefold(), name_of(row.summary.source).casefold()}:
                self._by_name[name].append(row)

    def at(self, source: str) -> list[WorklistRow]:
        """Those of the slide at this path or URL."""
        return self._by_source.get(_as_key(source), [])

    def named(self, name: str) -> list[WorklistRow]:
        """By the folder of the result, or by the slide's file name."""
        return self._by_name.get(name.replace("\\", "/").casefold(), [])

    def of_case(self, name: str) -> list[WorklistRow]:
        return self._by_case.get(name.casefold(), [])


def _as_key(source: str) -> str:
    return os.path.normpath(source).casefold()
