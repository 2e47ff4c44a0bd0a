from . import clips as clips
from . import passability as passability
from . import photos as photos
from . import posts as posts
