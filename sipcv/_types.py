"""Types that several packages share."""

import os
from dataclasses import dataclass

FilePath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True, slots=True)
class BoundingBox:
    """A pixel rectangle. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """The row slice and the column slice."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def transpose_axes(self) -> "BoundingBox":
        return BoundingBox(left=self.top, top=self.left, right=self.bottom, bottom=self.right)
