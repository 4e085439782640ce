"""The client of an OpenID Connect provider: the authorization code flow, with PKCE."""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple, TypeVar

import httpx
import msgspec
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from eventlog.findings import Finding
from eventlog.net import http
from eventlog.untrusted import MAX_NAME_CHARACTERS, BadInput, parse
from mandated.home.oidc_settings import CALLBACK_PATH, OidcSettings, is_safe_url
from mandated.queries.answers import Json
from mandated.queries.printable import one_line

T = TypeVar("T")

_SECONDS: Final = 10
_MAX_ANSWER_BYTES: Final = 1024**2
_CLOCK_SKEW_SECONDS: Final = 120
_ALGORITHMS: Final = [*(family + bits for family in ("RS", "PS", "ES") for bits in ("256", "384", "512")), "EdDSA"]


class ProviderError(Exception):
    """The provider cannot be used, or its answer cannot be trusted. The message holds no secret."""


class Challenge(NamedTuple):
    """The values that tie a provider's answer to the browser that asked for it."""

    state: str
    nonce: str
    verifier: str
    redirect_url: str


class Account(NamedTuple):
    name: str
    id: str
    groups: list[str]


class _Metadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None


class _Tokens(msgspec.Struct):
    id_token: str
    access_token: str


class Provider:
    """Nothing is cached: people sign in rarely, and new keys and addresses then work at once."""

    def __init__(self, settings: OidcSettings, panel_url: str | None, environ: Mapping[str, str]) -> None:
        self.panel_url = panel_url
        self.settings = settings
        self.issuer = settings.issuer.rstrip("/")
        self.secret = environ.get(settings.client_secret_env, "").strip()

    async def authorization_url(self, challenge: Challenge) -> str:
        metadata = await self._metadata()
        # Some providers refuse a scope that they do not know.
        usual = ["email", "profile", *({"groups"} & {*(metadata.scopes_supported or ())})]
        scopes = usual if self.settings.scopes is None else self.settings.scopes
        return prepare_grant_uri(
            metadata.authorization_endpoint,
            self.settings.client_id,
            "code",
            challenge.redirect_url,
            " ".join(dict.fromkeys(["openid", *scopes])),
            challenge.state,
            nonce=challenge.nonce,
            code_challenge=create_s256_code_challenge(challenge.verifier),
            code_challenge_method="S256",
        )

    async def account(self, code: str, challenge: Challenge) -> Account:
        metadata, settings = await self._metadata(), self.settings
        tokens = await self._redeem(metadata, code, challenge)
        claims = _without_unverified_email(await self._id_claims(metadata, tokens, challenge.nonce))
        lacking = any(_claim(claims, name) is None for name in (settings.groups_claim, settings.name_claim))
        if lacking and metadata.userinfo_endpoint:
            bearer = {"authorization": f"Bearer {tokens.access_token}"}
            more = await _ask(metadata.userinfo_endpoint, dict[str, Any], bearer)
            if more.get("sub") != claims["sub"]:
                raise ProviderError("its user info is about another account than its ID token")
            claims = _without_unverified_email(more) | claims
        name, groups = _claim(claims, settings.name_claim), _claim(claims, settings.groups_claim)
        return Account(
            name=(name if isinstance(name, str) and name.strip() else str(claims["sub"]))[:MAX_NAME_CHARACTERS],
            id=f"{self.issuer}#{claims['sub']}",
            groups=[each for each in (groups if isinstance(groups, list) else [groups]) if isinstance(each, str)],
        )

    async def check(self) -> list[Finding]:
        try:
            await _keys(await self._metadata())
        except ProviderError as error:
            return [Finding("problem", "sign-in", f"{self.issuer}: {error}")]
        panel = self.panel_url
        redirect = f"{panel.rstrip('/')}{CALLBACK_PATH}" if panel else f"{CALLBACK_PATH} at the address in `listen`"
        return [Finding("ok", "sign-in", f"{self.issuer} answers; the client there needs the redirect URL {redirect}")]

    async def _metadata(self) -> _Metadata:
        if not self.secret:
            raise ProviderError("the variable that `client_secret_env` names is not set")
        found = await _ask(f"{self.issuer}/.well-known/openid-configuration", _Metadata)
        if found.issuer.rstrip("/") != self.issuer:
            raise ProviderError(f"it calls itself {one_line(found.issuer)}; `issuer` has to be the same")
        for url in (found.authorization_endpoint, found.token_endpoint, found.jwks_uri, found.userinfo_endpoint):
            if url is not None and not is_safe_url(url):
                raise ProviderError(f"its endpoint {one_line(url)} does not use https")
        return found

    async def _redeem(self, metadata: _Metadata, code: str, challenge: Challenge) -> _Tokens:
        methods = metadata.token_endpoint_auth_methods_supported or ["client_secret_basic"]
        method = "client_secret_basic" if "client_secret_basic" in methods else "client_secret_post"
        form = prepare_token_request(
            "authorization_code", redirect_uri=challenge.redirect_url, code=code, code_verifier=challenge.verifier
        )
        url, headers, body = ClientAuth(self.settings.client_id, self.secret, method).prepare(
            "POST", metadata.token_endpoint, {"content-type": "application/x-www-form-urlencoded"}, form
        )
        return await _ask(url, _Tokens, headers, body)

    async def _id_claims(self, metadata: _Metadata, tokens: _Tokens, nonce: str) -> Json:
        keys, registry = await _keys(metadata), JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        client = self.settings.client_id
        try:
            token = jwt.decode(tokens.id_token, keys, registry=registry)
            CodeIDToken(
                token.claims,
                token.header,
                {"iss": {"essential": True, "value": metadata.issuer}, "sub": {"essential": True}},
                {"nonce": nonce, "client_id": client, "access_token": tokens.access_token},
            ).validate(leeway=_CLOCK_SKEW_SECONDS)
        except (JoseError, ValueError, TypeError) as error:
            raise ProviderError(f"its ID token is not valid: {one_line(str(error))}") from None
        return token.claims


async def _keys(metadata: _Metadata) -> KeySet:
    published: Any = await _ask(metadata.jwks_uri, dict[str, Any])
    try:
        return KeySet.import_key_set(published)
    except (JoseError, ValueError, LookupError, TypeError):
        raise ProviderError(f"{metadata.jwks_uri} holds no keys that can be read") from None


async def _ask(url: str, answer: type[T], headers: Mapping[str, str] | None = None, form: str | None = None) -> T:
    """Authlib's own HTTP client is not used, so that the proxy, the certificates and the limits are the usual ones."""
    try:
        async with http.client(seconds=_SECONDS, max_bytes=_MAX_ANSWER_BYTES, headers=headers) as client:
            method = "POST" if form else "GET"
            response = await client.request(method, url, content=form, headers={"accept": "application/json"})
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise ProviderError(f"it does not answer ({http.describe(error)})") from None
    if response.status_code != 200:
        raise ProviderError(f"{url} answered with status {response.status_code}{_advice(response)}")
    try:
        return parse(response.content, answer)
    except BadInput as error:
        raise ProviderError(f"the answer of {url} cannot be read: {error}") from None


def _advice(response: httpx.Response) -> str:
    """The answer itself is not shown, since it may repeat the request."""
    if b"invalid_client" in response.content or b"unauthorized_client" in response.content:
        return "; if that lasts, check `client_id` and the client secret"
    return "; the code has expired or was used already" if b"invalid_grant" in response.content else ""


def _without_unverified_email(claims: Json) -> Json:
    """Many providers let people type in any address."""
    verified = claims.get("email_verified") in (True, "true")
    return {name: value for name, value in claims.items() if name != "email" or verified}


def _claim(claims: Any, name: str) -> Any:
    """A dot leads into an object, as in `realm_access.roles`, unless a claim has the whole name."""
    if not isinstance(claims, dict):
        return None
    first, dot, rest = name.partition(".")
    return _claim(claims.get(first), rest) if dot and name not in claims else claims.get(name)
