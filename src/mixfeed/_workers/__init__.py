"""Run "load these draws into this buffer" inline, on threads or in processes. Knows nothing of formats or mixing."""
