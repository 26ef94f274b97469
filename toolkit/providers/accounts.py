"""The operator's providers, and which of them serve a caller with which key."""

from collections.abc import Iterable, Mapping
from urllib.parse import unquote, urlsplit

from cachetools import LRUCache

from toolkit.caller import Caller
from toolkit.http import Http
from toolkit.providers.account import Account
from toolkit.providers.registry import KEYLESS, first_set, options_for, provider_for
from toolkit.providers.settings import ProviderSettings


class Accounts:
    """Raises ValueError for an unknown provider or a bad option. One without its key is left out."""

    def __init__(
        self,
        settings: Mapping[str, ProviderSettings],
        env: Mapping[str, str],
        http: Http,
        *,
        keyless_fallback: bool,
    ) -> None:
        self._settings = dict(settings)
        if keyless_fallback:
            self._settings |= {name: ProviderSettings() for name in KEYLESS if name not in settings}
        self._env = env
        self._http = http
        self._with_own_keys: LRUCache[tuple[str, str], Account] = LRUCache(4096)
        listed = [self._open(name) for name in self._settings]
        self.secrets = frozenset(secret for account in listed for secret in account.provider.secrets)
        self.warnings = list(_warnings(listed))
        self._usable = {account.name: account for account in listed if not _lacks(account)}

    def for_caller(self, caller: Caller) -> Mapping[str, Account]:
        """In the config's order. A caller's own key also opens a listed provider that has none."""
        if caller.providers is None and not caller.provider_keys and not caller.domains:
            return self._usable
        accounts = {}
        for name in self._settings:
            if caller.providers is None or name in caller.providers:
                key = caller.provider_keys.get(name)
                account = self._with_key(name, key) if key else self._usable.get(name)
                if account and not (caller.domains and account.provider.blends_sources):
                    accounts[name] = account
        return accounts

    async def aclose(self) -> None:
        """Wait for the providers' own processes. The HTTP client is closed by its owner."""
        for account in (*self._usable.values(), *self._with_own_keys.values()):
            await account.provider.aclose()

    def _with_key(self, name: str, key: str) -> Account | None:
        account = self._with_own_keys.get((name, key))
        if account is None:
            account = self._with_own_keys[name, key] = self._open(name, key)
        return None if _lacks(account) else account

    def _open(self, name: str, own_key: str = "") -> Account:
        settings = self._settings[name]
        kind = provider_for(name, settings)
        key = (own_key or (settings.api_key.get_secret_value() if settings.api_key else "")).strip()
        key = key or first_set(kind.key_variables, self._env)
        base_url = settings.base_url or _url_in(first_set(kind.url_variables, self._env)) or kind.base_url
        others = (secret.get_secret_value() for secret in settings.secrets.values())
        secrets = frozenset(filter(None, (key, unquote(urlsplit(base_url).password or ""), *others)))
        provider = kind(self._http, base_url, key, options_for(kind, settings, self._env), secrets)
        provider.name = name
        provider.timeout = settings.timeout or provider.timeout
        provider.last_resort = provider.last_resort or settings.last_resort
        return Account(provider, settings)


def _url_in(variable: str) -> str:
    """Nothing unless it is a URL, so that the provider is left out like any other that lacks one."""
    try:
        return ProviderSettings(base_url=variable).base_url or ""
    except ValueError:
        return ""


def _lacks(account: Account) -> str | None:
    provider = account.provider
    if not (provider.key.isascii() and provider.key.isprintable()):
        return "a key without line breaks or non-ASCII characters"
    return provider.lacks()


def _warnings(accounts: Iterable[Account]) -> Iterable[str]:
    for account in accounts:
        if missing := _lacks(account):
            yield f"Provider {account.name} is left out: set {missing}."
        elif account.provider.explicit_only:
            yield f"Provider {account.name} serves only calls that name it. {account.provider.summary}"
