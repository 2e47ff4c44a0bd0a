"""The results of photo scoring: the `Scores` list, and the names and values of its columns."""

from collections import Counter
from collections.abc import Sequence

from sipcv.io.storage.run_record import RunMetadata
from sipcv.io.tables.writers import Row, Rows
from sipcv.pipelines.photos.video_peaks import VideoKey, VideoPeaks

VIDEO_INTERVALS_COLUMN = "video_moments"
BEFORE_SINCE_COLUMN = "before_since"
EARLIER_COPY_COLUMN = "earlier_copy"
EARLIER_COPY_ID_COLUMN = "earlier_copy_id"
EARLIER_COPY_TIME_COLUMN = "earlier_copy_time"
INDEX_SEARCH_COLUMN = "index_search"

# The values of `INDEX_SEARCH_COLUMN`. A colon and the reason follow `NOT_SEARCHED`.
MATCH = "match"
NO_MATCH = "no match"
LATER_MATCH = "later match"
NOT_SEARCHED = "not searched"


class Scores(Rows):
    """The rows that `score` returns, as a list of dicts, with a summary of the run.

    Parameters
    ----------
    rows : sequence of dict
        The selected rows, in rank order.
    columns : sequence of str
        The column names, in output order.
    statuses : Counter
        The number of files with each status.
    resumed : int
        The number of files whose results were read from the run record.

    Attributes
    ----------
    statuses : Counter
        The number of files with each status. "other" counts non-image files, and "skipped" counts videos that require
        the clips extra.
    failed : list of dict
        The rows without scores, whether or not they were selected.
    resumed : int
        The number of files that an earlier run had scored.
    copied : int
        The number of files newly copied to ``copy_to``.
    """

    def __init__(self, rows: Sequence[Row], columns: Sequence[str], statuses: Counter[str], resumed: int) -> None:
        super().__init__(rows, columns, resumed)
        self.statuses = statuses
        self.copied = 0
        self.failed: list[Row] = []
        # `report` reads these, which a table on disk has in its run record.
        self.run_metadata = RunMetadata()
        self.first_seen: dict[str, str] = {}
        self.video_peaks: dict[VideoKey, VideoPeaks] = {}
