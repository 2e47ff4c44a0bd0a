"""The optional faiss baseline."""

import importlib
import importlib.util
import logging
from typing import Any


def import_faiss() -> Any:
    """Return faiss limited to one thread, or None if it is not installed."""
    if importlib.util.find_spec("faiss") is None:
        logging.getLogger("sipcv").info("faiss is not installed, so that baseline is skipped.")
        return None
    faiss = importlib.import_module("faiss")
    faiss.omp_set_num_threads(1)
    return faiss
