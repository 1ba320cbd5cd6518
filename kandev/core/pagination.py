"""Offset pagination, for REST, MCP and the board.

A paginated queryset needs a total order, such as one that ends in the id. Otherwise a row can appear on two pages.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from tempfile import TemporaryFile
from typing import IO, Annotated, Any, Self

from django.conf import settings
from django.db.models import QuerySet
from pydantic import Field

from kandev.core.db.transactions import read_snapshot
from kandev.core.serialization import Row, encode_json
from kandev.core.types import RequestModel

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_BUFFERED_BYTES = 4 * 2**20
PageNumber = Annotated[int, Field(ge=1, le=1_000_000)]


@dataclass
class Page[Item]:
    items: list[Item]
    total: int  # The number of items on all pages.


@dataclass
class SpooledPage[Item](Page[Item]):
    """A large page for a REST response. `items` is empty, and `file` has them as JSON, separated by commas."""

    file: IO[bytes]


def collect_batches[Item](batches: Iterable[list[Item]], get_total: Callable[[int], int]) -> Page[Item]:
    """Keep `MAX_BUFFERED_BYTES` in memory, and spool a larger page. `get_total` takes the page's item count."""
    items: list[Item] = []
    item_count, buffer, file = 0, bytearray(), None
    for batch in filter(None, batches):
        buffer += b"," * bool(item_count) + encode_json(batch)[1:-1]
        item_count += len(batch)
        if file or len(buffer) > MAX_BUFFERED_BYTES:
            file = file or TemporaryFile(dir=settings.DATA_DIR)  # noqa: SIM115  The response closes it.
            file.write(buffer)
            buffer.clear()
            items.clear()
        else:
            items += batch
    return SpooledPage([], get_total(item_count), file) if file else Page(items, get_total(item_count))


@dataclass(frozen=True)
class PageWindow:
    """At most `size` rows, from the zero-based index `start`. A `size` of None means no limit."""

    start: int = 0
    size: int | None = None

    @classmethod
    def from_page_number(cls, page_number: int, size: int) -> Self:
        return cls((page_number - 1) * size, size)

    @property
    def stop(self) -> int | None:
        """The index after the last row, which is the `start` of the next page."""
        return None if self.size is None else self.start + self.size

    @property
    def previous_start(self) -> int:
        return max(0, self.start - self.size) if self.size else 0

    @property
    def slice(self) -> slice:
        return slice(self.start, self.stop)

    def has_next_page(self, total: int) -> bool:
        return self.stop is not None and self.stop < total

    def clamp_to_last_page(self, total: int) -> Self:
        last_start = max(0, total - 1) // self.size * self.size if self.size else 0
        return replace(self, start=min(self.start, last_start))

    def get_total(self, row_count: int, count_all_rows: Callable[[], int]) -> int:
        """`row_count` is the length of this page. A partial page is the last one, so it needs no COUNT query."""
        is_last_page = row_count != self.size and (row_count > 0 or self.start == 0)
        return self.start + row_count if is_last_page else count_all_rows()

    def paginate_queryset[Item](self, queryset: QuerySet[Any, Item]) -> Page[Item]:
        items = list(queryset[self.slice])
        return Page(items, self.get_total(len(items), queryset.count))

    def paginate_list[Item](self, items: Sequence[Item]) -> Page[Item]:
        return Page(list(items[self.slice]), len(items))


def _iterate_batches[Item](rows: QuerySet[Any, Item]) -> Iterator[list[Item]]:
    for start in count(0, DEFAULT_PAGE_SIZE):
        yield (batch := list(rows[start : start + DEFAULT_PAGE_SIZE]))
        if len(batch) < DEFAULT_PAGE_SIZE:
            return


class PageQuery(RequestModel):
    """The pagination parameters of a REST route."""

    page: PageNumber = 1
    page_size: Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE

    @property
    def window(self) -> PageWindow:
        return PageWindow.from_page_number(self.page, self.page_size)

    def serialize_page[Item](
        self, queryset: QuerySet[Any], serialize: Callable[[Row], Item], *field_names: str
    ) -> Page[Item]:
        """For a route's result only, which may be a `SpooledPage`."""
        window, rows = self.window, queryset.values(*field_names)
        if window.size and window.size <= DEFAULT_PAGE_SIZE:
            page = window.paginate_queryset(rows)
            return Page([serialize(row) for row in page.items], page.total)
        with read_snapshot():
            batches = ([serialize(row) for row in batch] for batch in _iterate_batches(rows[window.slice]))
            return collect_batches(batches, lambda row_count: window.get_total(row_count, rows.count))


class OptionalPageQuery(PageQuery):
    """Selects every row, unless the request has `page` or `page_size`."""

    @property
    def window(self) -> PageWindow:
        return super().window if self.model_fields_set & {"page", "page_size"} else PageWindow()
