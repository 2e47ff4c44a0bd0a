"""Rebuild the bundled photo, post and drone models from the train split. `recipes.radar` rebuilds the radar models.

python -m recipes DATA MORE WORKSPACE

An interrupted run resumes from the directory WORKSPACE.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from recipes.drone import rebuild_drone_model
from recipes.posts import rebuild_posts_model
from recipes.training_run import TrainingRun
from recipes.vocabulary import rebuild_vocabulary
from recipes.workspace import Workspace
from sipcv.io.files.atomic import open_atomic
from sipcv.io.storage.model_file import serialise_model
from sipcv.pipelines._shared.model_loading import resolve_model_path


def main(data_directory: Path, extra_directory: Path, workspace: Workspace) -> None:
    run = TrainingRun(data_directory, extra_directory, workspace)
    run.configure_process()
    run.build_dataset()
    # Torch gains little from a second thread on such small networks, so the longest stage has a process of its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), run.configure_process) as executor:
        full_student = executor.submit(run.train_full_student)
        run.train_coarse_student()
        run.train_classical_models()
        full_student.result()

    for name, model in run.build_models().items():
        with open_atomic(resolve_model_path(name)) as stream:
            serialise_model(model, stream)
    rebuild_posts_model(data_directory)
    rebuild_drone_model(data_directory)
    rebuild_vocabulary(data_directory)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        raise SystemExit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), Workspace(Path(sys.argv[3])))
