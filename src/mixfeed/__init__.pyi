from . import compat as compat
from . import fields as fields
from . import sources as sources
from . import transforms as transforms
from ._base.errors import MixfeedError as MixfeedError
from ._base.errors import RecipeError as RecipeError
from ._base.errors import SampleError as SampleError
from ._base.errors import SourceError as SourceError
from ._base.errors import StateError as StateError
from ._export.models import to_detr as to_detr
from ._export.models import to_torchvision as to_torchvision
from ._export.predictions import mask_to_view as mask_to_view
from ._export.predictions import to_original as to_original
from ._export.predictions import to_view as to_view
from ._export.preview import preview as preview
from ._iterables.combine import combine as combine
from ._iterables.prefetch import prefetch as prefetch
from ._loader.evaluation import EvalLoader as EvalLoader
from ._loader.loader import Loader as Loader
from ._loader.part import Part as Part
from ._loader.types import Batch as Batch
from ._recipe.recipe import from_recipe as from_recipe
from ._recipe.registry import register as register

__version__: str
