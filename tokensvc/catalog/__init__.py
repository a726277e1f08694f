"""From a model id to its profile: tokenizer, counting rules, priors and limits."""

from tokensvc.catalog.fitted import Prior
from tokensvc.catalog.profile import Catalog, Profile

__all__ = ["Catalog", "Prior", "Profile"]
