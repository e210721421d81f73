"""Restores submitted values into a form in rendered HTML, so that templates don't have to."""

from collections.abc import Sequence
from html import escape
from html.parser import HTMLParser
from urllib.parse import urlsplit

from werkzeug.datastructures import MultiDict

type Attributes = dict[str, str | None]


def restore_form_values(
    html: str, action: str, form_values: Sequence[tuple[str, str]], *, path: str
) -> str:
    """Fill the controls of the forms that post to `action`, on the page at `path`."""
    parser = _FormParser(action, MultiDict(list(form_values)), path)
    parser.feed(html)
    parser.close()
    return "".join(
        part if isinstance(part, str) else _format_start_tag(*part) for part in parser.parts
    )


def _format_start_tag(tag: str, attributes: Attributes) -> str:
    formatted = (f' {name}="{escape(value or "")}"' for name, value in attributes.items())
    return f"<{tag}{''.join(formatted)}>"


class _FormParser(HTMLParser):
    def __init__(self, action: str, form_values: MultiDict[str, str], path: str) -> None:
        super().__init__()
        self.parts: list[str | tuple[str, Attributes]] = []
        self._action, self._form_values, self._path = action, form_values, path
        self._in_form, self._select_name = False, ""
        self._enclosing_details: list[Attributes] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.parts.append((tag, attributes := dict(attrs)))
        name = attributes.get("name") or ""
        if tag == "form":
            target = urlsplit(attributes.get("action") or self._path).path
            self._in_form = attributes.get("method") == "post" and target == self._action
        elif tag == "details":
            self._enclosing_details.append(attributes)
        elif tag == "select":
            self._select_name = name
        elif tag == "option" and self._in_form:
            self._set_choice_flag(attributes, "selected", self._select_name)
        elif tag == "textarea" and self._in_form and name in self._form_values:
            self.parts.append(escape(self._form_values[name], quote=False))
        elif tag == "input" and self._in_form:
            if attributes.get("type") in ("checkbox", "radio"):
                self._set_choice_flag(attributes, "checked", name)
            elif name in self._form_values:
                attributes["value"] = self._form_values[name]
        if self._in_form:
            for details in self._enclosing_details:
                details["open"] = None

    def _set_choice_flag(self, attributes: Attributes, flag: str, name: str) -> None:
        attributes.pop(flag, None)
        if attributes.get("value", "on") in self._form_values.getlist(name):
            attributes[flag] = None

    def handle_endtag(self, tag: str) -> None:
        self.parts.append(f"</{tag}>")
        if tag == "form":
            self._in_form = False
        elif tag == "details":
            self._enclosing_details.pop()

    def handle_data(self, data: str) -> None:
        self.parts.append(escape(data, quote=False))

    def handle_decl(self, decl: str) -> None:
        self.parts.append(f"<!{decl}>")
