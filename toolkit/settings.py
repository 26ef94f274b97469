"""Everything that configures the toolkit."""

from typing import Self

from pydantic import Field, model_validator

from toolkit.extract.settings import ExtractSettings
from toolkit.extract.types import LOCAL
from toolkit.providers.registry import ListedProviders, names
from toolkit.qveris.settings import QverisSettings
from toolkit.search.settings import SearchSettings
from toolkit.section import Section


class ToolkitSettings(Section):
    providers: ListedProviders = Field(default_factory=dict)
    """Search and extraction providers by name. Only those listed are used."""
    search: SearchSettings = SearchSettings()
    """Routing, failover, caching and ranking of searches."""
    extract: ExtractSettings = ExtractSettings()
    """Fetching and reading pages."""
    qveris: QverisSettings = QverisSettings()
    """The QVeris tools."""

    @model_validator(mode="after")
    def _routing_names_real_providers(self) -> Self:
        """A misspelt name in `disabled` would otherwise disable nothing."""
        for name in self.search.routing.named_providers():
            if name not in self.providers and name != LOCAL and name not in names():
                raise ValueError(f"search.routing names `{name}`, which is no provider")
        return self
