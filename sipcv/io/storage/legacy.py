"""Migrations for run records that release 0.1.0 wrote. No other module tests for a release.

A file signature is ``size:mtime:digest``. Release 0.1.0 stored ``size:mtime``, without the content digest.
"""

from sipcv.io.files.archives import get_file_size
from sipcv.io.files.discovery import compute_content_digest

FEATURE_VERSION = "0.1.0"
"""Part of a run record's identity. It changes only when a model would compute other features from the same pixels."""

NON_RESUMABLE_STATUS = "other"
"""Release 0.1.0 stored this status for a file in an unknown format, which a later release may be able to read."""


def to_legacy_signature(signature: str) -> str:
    """Return the signature that release 0.1.0 stored for the same file."""
    return signature.rpartition(":")[0]


def upgrade_signature(signature: str, path: str) -> str:
    """Append the content digest of ``path`` to a 0.1.0 signature, if the file size matches.

    The modification time is not compared, because copying a file changes it. Any other signature is returned unchanged.
    """
    fields = signature.split(":")
    if len(fields) == 2 and fields[0] == str(get_file_size(path)):
        return f"{signature}:{compute_content_digest(path)}"
    return signature
