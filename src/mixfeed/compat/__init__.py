"""The entry points of five other loaders, over mixfeed's core: ``detic``, ``dinov3``, ``basicsr``, ``openselfsup``
and ``megatron``. Call a package's ``patch``, or for ``megatron`` change an import, to switch. ``transformers`` has
Hugging Face's ``Trainer``."""
