from .extraction import DECODE_AREA as DECODE_AREA
from .index import ImageIndex as ImageIndex
from .index import Match as Match
from .records import ImageFeatures as ImageFeatures
