"""Rendered walkers: anny's bodies, moved by CMU's captured walks, and badly segmented."""

from gaitzoo.errors import needs_extra

with needs_extra("synth"):
    from gaitzoo.synth.dataset import write_dataset
    from gaitzoo.synth.strides import read_strides
    from gaitzoo.synth.walkers import Walk, Walker

__all__ = ["Walk", "Walker", "read_strides", "write_dataset"]
