"""Lists that stay quick on a large table: their paging, their filters and their search."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar
from uuid import UUID

from django.contrib import messages
from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.db.models import Model, Q, QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.lookups import Contains, Regex
from django.http import HttpRequest
from django.utils import timezone

from agentseek.console.shared.redaction import read_own_names
from agentseek.core.config.project import project
from agentseek.core.db.metadata_field import refuse_sealed_names
from agentseek.core.db.sealed_fields import SealedField, Unopened
from agentseek.core.encoding import parse_body, searchable
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.errors import Invalid
from agentseek.core.secrets import is_credential
from runs.datasets.selection import HOURS

Rows = TypeVar("Rows", bound=QuerySet[Any])

MOST_COUNTED = 1000
_LAST_PAGE = 10**6
_DEEPEST_PATH = 20
# `key=value`, or `"key": value` as the lists show metadata.
_PAIR = re.compile(r'(?:("[^"]*")\s*:|([^=]*[^=\s])\s*=)\s*(.*)')


def capped_count(rows: QuerySet[Any]) -> int:
    """The count is exact up to MOST_COUNTED, and one more than that for any larger number."""
    return rows.order_by().values("pk")[: MOST_COUNTED + 1].count()


def count_text(count: int) -> str:
    return f"{MOST_COUNTED:,}+" if count > MOST_COUNTED else f"{count:,}"


def number_in(request: HttpRequest, name: str, default: int) -> int:
    """A position from the query string. Anything else there stands for the default."""
    text = request.GET.get(name, "")
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else default


class QuickList(ChangeList):
    """Pages forwards and back without ever counting a whole table."""

    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        rows = super().get_queryset(request, exclude_parameters)
        return rows.defer(*getattr(self.model_admin, "large_columns", ()))

    def read_page(self, start: int, size: int) -> tuple[list[Any], int | None]:
        """The rows, and the list's count if that came with them."""
        return list(self.queryset[start : start + size]), None

    def get_results(self, request: HttpRequest) -> None:
        if not 1 <= self.page_num <= _LAST_PAGE:
            raise IncorrectLookupParameters
        size, start = self.list_per_page, (self.page_num - 1) * self.list_per_page
        try:
            rows, count = self.read_page(start, size + 1)
        except OverflowError:
            # A date that leaves the calendar when it is converted to the database's time zone.
            raise IncorrectLookupParameters from None
        has_more = len(rows) > size
        self.result_list = rows[:size]
        _blank_unreadable(request, self.result_list)
        self.multi_page = has_more or start > 0
        if count is None:
            count = capped_count(self.queryset) if self.multi_page else len(rows)
        self.result_count = count
        self.count_text = count_text(self.result_count)
        self.previous_url = self.get_query_string({PAGE_VAR: self.page_num - 1}) if start else ""
        self.next_url = self.get_query_string({PAGE_VAR: self.page_num + 1}) if has_more else ""
        self.show_admin_actions = bool(rows)
        self.show_full_result_count = self.can_show_all = False
        self.full_result_count = None


def _blank_unreadable(request: HttpRequest, rows: Iterable[Model]) -> None:
    """A field that cannot be decrypted must not take a list down. The rows must not be saved."""
    for row in rows:
        problem = None
        for field in (x for x in row._meta.fields if isinstance(x, SealedField)):
            try:
                if isinstance(row.__dict__.get(field.attname), Unopened):
                    getattr(row, field.attname)
            except CannotOpen as error:
                setattr(row, field.attname, field.get_default())
                problem = error
        if problem:
            warn_unreadable(request, row, problem)


def warn_unreadable(request: HttpRequest, row: Any, error: CannotOpen) -> None:
    messages.warning(request, f"The {row._meta.verbose_name} {row.pk} cannot be read. {error}")


class GraphFilter(SimpleListFilter):
    """The choices come from the project, since DISTINCT would read every row."""

    title = parameter_name = "graph"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(graph_id, graph_id) for graph_id in project().graphs]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        graph_id = self.value()
        return queryset.filter(self.matching(searchable(graph_id))) if graph_id else queryset

    def matching(self, graph_id: str) -> Q:
        return Q(graph_id=graph_id)


def period_filter(column: str, heading: str) -> type[SimpleListFilter]:
    class PeriodFilter(SimpleListFilter):
        title, parameter_name = heading, "within"

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(name, f"In the last {name}") for name in HOURS]

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            if not (period := self.value()):
                return queryset
            if period not in HOURS:
                raise IncorrectLookupParameters
            since = timezone.now() - timedelta(hours=HOURS[period])
            return queryset.filter(**{f"{column}__gte": since})

    return PeriodFilter


def id_search(term: str, *columns: str) -> Q:
    """A UUID or its start, as a range, which an index serves. Empty for any other term."""
    digits = term.replace("-", "")
    if not re.fullmatch("[0-9a-fA-F]{6,32}", digits):
        return Q()
    span = UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f"))
    return Q(*((f"{column}__range", span) for column in columns), _connector=Q.OR)


def with_id(rows: Rows, key: object) -> Rows:
    """The rows with this id, or with this start of one. A client may have written any `key`."""
    named = id_search(str(key), "pk")
    return rows.filter(named) if named else rows.none()


def metadata_search(term: str) -> Q:
    """`key=value`, or a whole value under any key, at any depth.

    Never a part of a value, which would spell out a secret.
    """
    patterns, found = [rf'(": ?|\[|, ?){_spellings(term)}[],}}]'], Q()
    if pair := _PAIR.fullmatch(term):
        key, text = _unquoted(pair[1] or pair[2]), pair[3]
        read_own_names()
        if any(map(is_credential, key.split("."))):
            return Q(pk__in=[])
        refuse_sealed_names([key, *key.split(".")])
        in_a_list = r"(\[([^]]*, ?)?)?"
        patterns.append(rf"{_spellings(json.dumps(key))}: ?{in_a_list}{_spellings(text)}[],}}]")
        if "." in key or text.startswith(("{", "[")):
            found = Q(*(("metadata__holds", x) for x in _nestings(key, text)), _connector=Q.OR)
    # Looking for plain text first is several times quicker than the pattern alone.
    printed, value = Cast("metadata", TextField()), _unquoted(pair[3] if pair else term)
    likely = Q(*(Contains(printed, x[1:-1]) for x in json_spellings(value)), _connector=Q.OR)
    return found | (likely & Q(Regex(printed, "|".join(patterns))))


def json_spellings(text: str) -> set[str]:
    """SQLite keeps JSON with escapes, and Postgres prints it without."""
    return {json.dumps(text), json.dumps(text, ensure_ascii=False)}


def _spellings(text: str) -> str:
    """A pattern for the text's spellings. `42` may have been saved as a number or as text."""
    spellings = json_spellings(text) | json_spellings(_unquoted(text))
    if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?|true|false|null", text):
        spellings.add(text)
    return f"({'|'.join(map(re.escape, sorted(spellings)))})"


def _unquoted(text: str) -> str:
    if len(text) < 2 or text[0] + text[-1] not in ('""', "''", "“”"):
        return text
    with suppress(ValueError):
        return searchable(json.loads(text))
    return text[1:-1]


def _nestings(key: str, text: str) -> Iterator[Any]:
    """`a.b=1` as the objects that it may stand for."""
    readings: list[Any] = [_unquoted(text), [_unquoted(text)]]
    with suppress(Invalid):
        readings.append(searchable(parse_body(text.encode())))
    for value in readings:
        for name in reversed(key.split(".", _DEEPEST_PATH)):
            value = {name: value}
        yield value
