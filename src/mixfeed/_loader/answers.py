"""What to write in place of ``DataLoader``'s arguments."""

from mixfeed._base.mistakes import BY_POSITION

_BATCH_SIZE = "Write global_batch_size, which is the number of samples in a step, summed over all ranks."
_SAMPLER = (
    "Leave it out: ranks get their shares without one. For weights, write Part(source, sample_weights=...) or "
    "Part(source, balance_classes=True); for a subset, source.select(indices)."
)

_OF_BOTH = {
    BY_POSITION: "Name the others, as in global_batch_size=32.",
    "batch_size": _BATCH_SIZE,
    "dataset": "Pass the dataset as the first argument, with no name. In a recipe, it is a `source`.",
    "transforms": "Write transform, which takes a list.",
    "persistent_workers": "Leave it out: workers stay until loader.close().",
    "prefetch_factor": "Write prefetch, which is the number of batches that all workers together load ahead.",
    "worker_init_fn": (
        "Leave it out: random, NumPy and torch are seeded for each sample, from seed. Let a dataset open its files "
        "when it first needs them."
    ),
    "generator": "Write seed, a whole number, which decides order and augmentation.",
}

OF_LOADER = _OF_BOTH | {
    "shuffle": (
        "Leave it out: a Loader shuffles. For a fixed order, write Part(source, shuffle=False), or use EvalLoader."
    ),
    "sampler": _SAMPLER,
    "batch_sampler": (
        "Write global_batch_size. For batches of like shapes, add group_by_aspect=True; for P x K batches, write "
        "Part(source, per_class=K)."
    ),
    "drop_last": (
        "Leave it out: every batch is full, and what one pass leaves over begins the next. For one pass with a short "
        "last batch, use EvalLoader."
    ),
}

OF_EVAL_LOADER = _OF_BOTH | {
    "shuffle": "Leave it out: an EvalLoader goes in order. To shuffle, use Loader.",
    "sampler": "Leave it out: ranks get their shares without one. For a subset, write source.select(indices).",
    "batch_sampler": "Write global_batch_size. For batches of like shapes, add group_by_aspect=True.",
    "drop_last": "Leave it out: an EvalLoader gives every sample once. For full batches only, use Loader.",
}

OF_PART = {BY_POSITION: "Name the others, as in weight=2.", "batch_size": _BATCH_SIZE, "sampler": _SAMPLER}
