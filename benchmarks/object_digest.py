"""Digests of bytes, and of agent objects and classes, that are the same in every process.

An ordinary pickle is not: it holds a random id for each class of `__main__`, file names and line
numbers, the addresses of tensors, and sets in hash order.
"""

import hashlib
import io
import re
import sys
from types import CodeType
from typing import Any, TypeVar

import cloudpickle

_CLASS_TRACKING_ID = re.compile(r"[0-9a-f]{32}")
# Class attributes that depend on the position in the file, or on whether it was pickled before.
_VOLATILE_ATTRIBUTES = "__firstlineno__", "__slotnames__"


class _CanonicalPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that writes equal bytes for equal agents. Its output cannot be unpickled."""

    def persistent_id(self, value: Any) -> Any:
        """Replace `value` by a canonical form, or return None to pickle it as usual."""
        if type(value) is str:  # a new object, so that the memo does not depend on interning
            return b"str " + value.encode(errors="surrogatepass")
        if type(value) in (set, frozenset):
            return sorted(value) if all(type(item) is str for item in value) else None
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            values = value.detach().cpu().to_dense()
            return values.double().numpy() if values.is_floating_point() else values.numpy()
        return None

    def reducer_override(self, value: Any) -> Any:
        """Reduce code and dynamic classes without their positions and tracking ids."""
        if isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars
            return tuple, ((value.co_code, value.co_exceptiontable, value.co_consts, names),)
        if isinstance(value, TypeVar):
            return str, (value.__name__,)
        match super().reducer_override(value):
            case (constructor, arguments, (attributes, _), *_) if isinstance(value, type):
                return (
                    constructor,
                    _drop_tracking_id(arguments),
                    _drop_volatile_attributes(attributes),
                )
            case reduction:
                return reduction


def _drop_tracking_id(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        argument
        for argument in arguments
        if not (isinstance(argument, str) and _CLASS_TRACKING_ID.fullmatch(argument))
    )


def _drop_volatile_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name not in _VOLATILE_ATTRIBUTES}


def hash_bytes(content: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def compute_object_digest(value: object) -> str:
    """Hash the code and data that a pickle of `value` would contain."""
    buffer = io.BytesIO()
    _CanonicalPickler(buffer).dump(value)
    return hash_bytes(buffer.getvalue())
