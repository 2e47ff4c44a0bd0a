"""Resolution of the scoring options into the models to run and the concepts to output."""

import os
from dataclasses import dataclass

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.storage.legacy import FEATURE_VERSION
from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.encoders.deep import DeepEncoder
from sipcv.pipelines.photos.model.ontology import Rules, add_derived_thresholds, resolve_concept_name
from sipcv.pipelines.photos.model.photo_model import PhotoModel, PhotoModelLike, load_model_rules, load_photo_model
from sipcv.pipelines.photos.model.prompts import add_prompt_concepts, parse_prompts
from sipcv.pipelines.photos.scoring.scorer import PhotoScorer


@dataclass(frozen=True, kw_only=True)
class ScoringPlan:
    """The models and concepts of a scoring run.

    Attributes
    ----------
    model : PhotoModel, str or path
        The first-stage model, as the caller specified it.
    scorer : PhotoScorer
        Scores every photo.
    reranker : PhotoScorer or None
        Rescores the best ``rerank_count`` photos with the deep model.
    rerank_count : int or None
        The value of the ``rerank`` option.
    prompts : tuple of str
        The prompts that define additional concepts.
    rules : dict of str to Rule
        The derived concepts.
    thresholds : dict of str to float
        The threshold of every output concept, in column order.
    sort_concept : str
        The concept by which photos are ranked.
    """

    model: PhotoModel | FilePath
    scorer: PhotoScorer
    reranker: PhotoScorer | None
    rerank_count: int | None
    prompts: tuple[str, ...]
    rules: Rules
    thresholds: dict[str, float]
    sort_concept: str

    @property
    def model_name(self) -> str:
        return "given" if isinstance(self.model, PhotoModel) else os.fspath(self.model)

    def format_record_identity(self, model_digest: str) -> str:
        """Return the text that must equal the run record's for its stored results to be reused."""
        return f"{model_digest} {FEATURE_VERSION} {self.prompts}"


def plan_scoring(
    model: PhotoModelLike,
    prompts: list[str],
    rerank: int | None,
    concepts: FilePath | None,
    sort: str | None,
    config: ExecutionConfig,
    is_selecting: bool = False,
) -> ScoringPlan:
    """Load the models and rules. ``is_selecting`` is whether the ranking determines which rows are output."""
    parse_prompts(prompts)  # Reject invalid prompts before any model is loaded.
    model = model or ("deep" if prompts and not rerank else "default")
    first_stage_model = load_photo_model(model)
    if (is_selecting or rerank) and not sort and first_stage_model.requires_sort:
        class_names = ", ".join(first_stage_model.thresholds)
        raise OptionError(f"`model` has no positive class, so selecting photos requires `sort`: one of {class_names}")
    rerank_model = None
    if rerank is None:
        first_stage_model = add_prompt_concepts(first_stage_model, prompts, config.device)
    else:
        rerank_model = _load_rerank_model(first_stage_model, prompts, config.device)

    rules = load_model_rules(concepts, first_stage_model)
    thresholds = add_derived_thresholds(first_stage_model.thresholds, rules)
    sort_concept = resolve_concept_name(sort or next(iter(thresholds)), list(thresholds))
    if rerank_model:
        thresholds |= add_derived_thresholds(rerank_model.thresholds, rules)
    return ScoringPlan(
        model=model,
        scorer=PhotoScorer(first_stage_model, config),
        reranker=PhotoScorer(rerank_model, config) if rerank_model else None,
        rerank_count=rerank,
        prompts=tuple(prompts),
        rules=rules,
        thresholds=thresholds,
        sort_concept=sort_concept,
    )


def _load_rerank_model(first_stage_model: PhotoModel, prompts: list[str], device: str) -> PhotoModel:
    if isinstance(first_stage_model.encoder, DeepEncoder):
        raise OptionError(
            "`rerank` rescores a fast model's best photos with the deep model, so `model` must be a fast one"
        )
    rerank_model = add_prompt_concepts(load_photo_model("deep"), prompts, device)
    for name in first_stage_model.thresholds:
        if name not in rerank_model.thresholds:
            raise OptionError(f"the deep model has no concept {name!r}; define it with `prompt`")
    return rerank_model
