"""Everything that configures the toolkit."""

from pydantic import Field

from toolkit.extract.settings import ExtractSettings
from toolkit.providers.settings import ProviderSettings
from toolkit.qveris.settings import QverisSettings
from toolkit.search.settings import SearchSettings
from toolkit.section import Section


class ToolkitSettings(Section):
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)
    """Search and extraction providers by name. Only those listed are used."""
    search: SearchSettings = SearchSettings()
    """Routing, failover, caching and ranking of searches."""
    extract: ExtractSettings = ExtractSettings()
    """Fetching and reading pages."""
    qveris: QverisSettings = QverisSettings()
    """The QVeris tools."""
