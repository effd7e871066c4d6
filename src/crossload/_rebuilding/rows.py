"""What crossload must be told of a library's objects. The table is `_recipes.native_objects`."""

from collections.abc import Callable
from typing import Any, NamedTuple

Position = tuple[Callable[[Any], Any], Callable[[Any, Any], object]]  # Read it, and go there.
BY_TELL: Position = (lambda reader: reader.tell(), lambda reader, offset: reader.seek(offset))


class Row(NamedTuple):
    """Names are separated by spaces, and may have wildcards."""

    library: str  # As people call it.
    versions: str  # Those that it has been tried with.
    module: str
    makers: str  # The module's classes and functions that make the objects.
    imported_as: str = ""  # For a module that another one makes, and that is never imported itself.
    sets: str = (
        ""  # Methods of which a call overrides the last that had the same leading arguments.
    )
    configures: str = ""  # Methods of which every call counts.
    derives: str = ""  # Methods that make another such object.
    spoils: str = ""  # Methods after which changes to it can no longer be seen.
    position: Position | None = None  # Or any other state that it can be asked for.
    # For a reader that cannot say where it is: what moves it, and what depends on where it is.
    moves: str = ""
    depends: str | Callable[[type, str], bool] = ""
    seeks: str = ""  # What gives it a known place again.
    mode: int | None = None  # The position of a maker's `mode` argument: only readers are rebuilt.
    needs_file: bool = False  # The maker also accepts a camera or a URL.
    doubt: Callable[[Any], str] | None = None  # Why this object cannot be made twice, if so.
    is_untaught: bool = False  # All that is known of it was observed.
