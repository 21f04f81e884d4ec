"""What a reader of the experiment's scores must know of how they were made."""

from pass_ray.detector.experiment import MOST_TRAINING_ROWS
from pass_ray.detector.selection import EXACT_SVM_ROWS, PCA_RANKS
from pass_ray.detector.split_plan import SplitPlan, training_rows
from pass_ray.evaluation.splits import has_groups
from pass_ray.io.names import CROSS_VALIDATION
from pass_ray.messages import counted
from pass_ray.models.model_config import DetectorConfig


def splitting_sentence(plan: SplitPlan) -> str:
    """How the rows were divided, and what the saved detector learned from."""
    refitted = " The saved detector was then refitted on all rows." if plan.refits else ""
    if plan.uses_own_splits:
        return f"DATA's own splits were used.{refitted}"
    repeats = sum(partition.tested for partition in plan.partitions)
    scheme = counted(repeats, "fold" if CROSS_VALIDATION in plan.blocks else "split")
    if has_groups(plan.table[plan.table["target"] >= 0]):
        return f"Scores are over {scheme} by group.{refitted}"
    return (
        f"These are same-slide scores, over {scheme} by patch, for want of groups. A slide "
        f"may be on both sides, so they may flatter.{refitted}"
    )


def caveats(plan: SplitPlan, config: DetectorConfig, pca_rank: int, inner_folds: int) -> list[str]:
    """`pca_rank` and `inner_folds` are the fewest that any fit had."""
    table = plan.table
    first = plan.partitions[0]
    labelled = (table["target"] >= 0).to_numpy()
    outside = (table[first.column] != 0).to_numpy()
    training = training_rows(table, first, 0)
    learned = labelled.sum() if plan.refits else (labelled & training).sum()
    notes = []
    if config.positive is None and len(config.classes) == 2:
        notes.append(
            "The names do not say which class to detect, so sensitivity and specificity are means "
            "over both. Choose one with --positive."
        )
    if duplicates := (outside & ~training).sum():
        notes.append(f"Dropped {counted(duplicates, 'training patch')} identical to held-out ones.")
    if not plan.refits and (unused := (labelled & ~outside & (table["split"] == "")).sum()):
        notes.append(f"Left out {counted(unused, 'validation patch')}: inner folds do the tuning.")
    if not inner_folds:
        notes.append(
            "Some fits had too few training groups for inner folds, so they use default ranks and "
            "an uncalibrated threshold."
        )
    if pca_rank < max(PCA_RANKS):
        notes.append(f"With so few rows or varying features, PCA's rank was lowered to {pca_rank}.")
    if learned > EXACT_SVM_ROWS:
        notes.append(
            f"Past {EXACT_SVM_ROWS:,} training rows the SVM's kernel is approximated, and a fit "
            f"takes a sample of at most {MOST_TRAINING_ROWS:,}."
        )
    return notes
