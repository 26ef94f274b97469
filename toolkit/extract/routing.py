"""Which readers a call goes to, in what order."""

from collections.abc import Mapping

from toolkit.extract.types import LOCAL
from toolkit.preferences import Preferences
from toolkit.providers.account import Account

ORDER = ("tavily", "exa", "linkup", "parallel", "firecrawl", "you", "keenable", "serper", "donsetch")


def extractors(accounts: Mapping[str, Account], preferences: Preferences) -> dict[str, Account]:
    """The accounts that a call may name."""
    return {
        name: account
        for name, account in accounts.items()
        if account.provider.extracts and name not in preferences.disabled
    }


def automatic_order(
    usable: Mapping[str, Account], preferences: Preferences, *, local_first: bool
) -> list[str]:
    """Names of readers. The built-in one is always among them, and the priority list may place it."""
    first = (LOCAL,) if local_first else ()
    names = dict.fromkeys((*first, *preferences.extract_provider_priority, *ORDER, *usable, LOCAL))
    return [name for name in names if name == LOCAL or (name in usable and preferences.allows(usable[name]))]
