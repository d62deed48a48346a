"""The stand-in's OpenID provider, after the Hub's docs (hub/spaces-oauth). Whoever is signed in always consents."""

import base64
import functools
import secrets
import time

CLIENT_ID, CLIENT_SECRET = "a-space", "its-secret"
LIFETIME_S = 8 * 3600


@functools.cache
def _key():
    from joserfc.jwk import RSAKey

    return RSAKey.generate_key(2048, {"kid": "only"})


class Provider:
    def __init__(self):
        self.signed_in = None  # On the Hub's own site.
        self.grants = {}  # Access token -> (user, scopes).
        self._codes = {}

    @staticmethod
    def metadata(url):
        endpoints = {"authorization_endpoint": "authorize", "token_endpoint": "token", "jwks_uri": "jwks"}
        return {name: f"{url}/oauth/{path}" for name, path in endpoints.items()} | {"issuer": url}

    @staticmethod
    def keys():
        return {"keys": [_key().as_dict(private=False)]}

    def grant(self, user, scopes):
        token = f"hf_oauth_{secrets.token_hex(16)}"
        self.grants[token] = user, set(scopes)
        return token

    def authorize(self, asked):
        assert (asked["client_id"], asked["response_type"]) == (CLIENT_ID, "code")
        code = secrets.token_hex(8)
        self._codes[code] = self.signed_in, asked
        return code

    def exchange(self, code, authorization, issuer):
        from joserfc import jwt

        credentials = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        if authorization != f"Basic {credentials}" or code not in self._codes:
            return None
        user, asked = self._codes.pop(code)
        now = int(time.time())
        claims = {"iss": issuer, "aud": CLIENT_ID, "iat": now, "exp": now + LIFETIME_S, "nonce": asked["nonce"]}
        claims |= {"sub": f"id-{user}", "name": user.title(), "preferred_username": user, "profile": "", "picture": ""}
        return {
            "access_token": self.grant(user, asked["scope"].split()),
            "id_token": jwt.encode({"alg": "RS256", "kid": "only"}, claims, _key()),
            "token_type": "bearer",
            "expires_in": LIFETIME_S,
            "scope": asked["scope"],
        }
