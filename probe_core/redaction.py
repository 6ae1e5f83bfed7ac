"""Masks secrets in text that is stored or sent: results, reports, log excerpts and Prefect's records.

A secret is recognized by the name of its variable, option or key, or by its format. Values that are found in a command
or in its environment are masked wherever they occur, also without their name.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol
from urllib.parse import quote, unquote

MASK = "<secret>"
MIN_SECRET_LENGTH = 4
MIN_SUBSTRING_LENGTH = 8  # a shorter secret is masked only as a whole word

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"\w*(token|secrets?|passw(or)?d|passphrase|passcode|credentials?|webhook)"
    r"|(api|access|secret|private|app|auth|license|master|ssh)?keys?|(db|pg|ssh|smtp)?(pass|pwd|pw)"
    r"|pat|ak|sk|aksk|o?auth|authorization|bearer|cookies?|creds?|dsn|jwt|sas|sig|signature"
)
# A name that ends in one of these describes a secret, as in TOKEN_FILE, or is unrelated, as in pad_token_id.
_METADATA_WORD = re.compile(
    r"file(name)?|path|dir(ectory)?|sock(et)?|name|user(name)?|type|mode|method|format|helper|enabled?|disabled?"
    r"|len(gth)?|size|count|limit|budget|dim|index|idx|timeout|ttl|column|field|prefix|level|strategy|ids?|region|host"
    r"|error|exception|warning"
)
# In a lower-case name, other secret words count only at the end: hub_token, but not token_pattern or key_states.
_SECRET_PHRASE = re.compile(
    r"passw|secret|credential|webhook|(api|access|auth|private) ?(key|token)|key id|auth string"
)
# Models have tokens, keys and passes too: --eos-token, --label-key, --forward-pass.
_MODEL_NAME = re.compile(
    r"\b(pad|eos|bos|unk|sep|cls|mask|eod|eot|stop|start|end|special|image|video|audio|placeholder|initializer"
    r"|per|next|first|last|max|min|num) tokens?\b"
    r"|\b(input|output|text|label|target|image|prompt|response|answer|data|json|metric|monitor|sort|group|cache"
    r"|partition|primary|state|dict|checkpoint|ckpt|model|config|task|query|ignore|missing) keys?\b"
    r"|\b(forward|backward|fusion|graph|single|multi|first|second) pass\b"
)
_HARMLESS_VALUE = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|auto|bearer|basic)|-?\d{1,5}(\.\d+)?|<.*>|\[\w+\]"
    r"|\$\{.*|\$[A-Z_][A-Z0-9_]*|\$\(.*|(~|\.\.?)?(/[a-z0-9_.-]+)+/?|[\w./-]+\.(py|sh|json|ya?ml|toml|txt|pem)"
)
_KNOWN_FORMAT = re.compile(
    r"(?<![\w-])(?:hf_[A-Za-z0-9]{30,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|sk-(?=[\w-]*[A-Za-z0-9]{16})[\w-]{20,}|xox[abprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}"
    r"|wandb_v1_\w{20,}|dapi[0-9a-f]{32}|pn[ub]_[A-Za-z0-9]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"
)
_AUTHORIZATION = re.compile(r"(?i:\bbearer|\bauthorization\W{1,4}(?:basic|token))\s+(?=[\w.~+/=-]{8})([\w.~+/=-]+)")
_URL = re.compile(r"(?<=\w)://(?:(?P<userinfo>[^\s/'\"]+)@)?(?P<location>[^\s'\"<>?]*)(?:\?(?P<query>[^\s'\"<>]*))?")
_WEBHOOK_LOCATION = re.compile(r"(?:hooks?\.[^/]*|.*?/(?:web)?hooks?\w*|api\.telegram\.org)/(.{8,})")
_VALUE = r"""(?:"(?P<double>[^"\n]*)"|'(?P<single>[^'\n]*)'|(?P<bare>[^\s'",;&|)}\]]{1,4096}))"""
# `--name value`, `name=value`, and `'name': 'value'` as JSON or a printed dict has it. Matches may overlap.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?=(?P<name>[\w.-]{1,100})(?P<separator>=|['"]: ?|['"], (?=['"])|: ?|[ \t]+(?!-))""" + _VALUE + ")"
)
_OPAQUE_VALUE = re.compile(r"[A-Za-z0-9+/_=-]{16,}")
_DIGEST_NAME = re.compile(r"(?i)commit|sha|rev|hash|digest|md5|checksum|version|uuid|(?<![a-z])id$|devices")


class CommandLike(Protocol):
    @property
    def argv(self) -> Sequence[str]: ...

    @property
    def env(self) -> Mapping[str, str]: ...


def redact_text(text: str, *commands: CommandLike) -> str:
    """Mask the secrets of `commands` and of this process, and those that `text` itself shows."""
    return mask_secrets(text, find_secrets(*commands))


def find_secrets(*commands: CommandLike) -> dict[str, str]:
    """Map each secret value in the arguments and variables of `commands` and of this process to its mask."""
    secrets: dict[str, str] = {}
    for arguments in (sys.orig_argv, *(command.argv for command in commands)):
        secrets |= dict.fromkeys(_find_in_arguments(arguments), MASK)
    for env in (os.environ, *(command.env for command in commands)):
        for name, value in env.items():
            secrets |= _find_in_variable(name, value, is_inherited=env is os.environ)
    return {value: mask for value, mask in secrets.items() if len(value) >= MIN_SECRET_LENGTH}


def mask_secrets(text: str, secrets: Mapping[str, str]) -> str:
    """Replace the keys of `secrets`, also URL-encoded or as `repr` writes them, and what `text` shows to be secret."""
    masks = {value: MASK for value in _find_in_text(text) if len(value) >= MIN_SECRET_LENGTH}
    for value, mask in secrets.items():
        masks |= dict.fromkeys([value, repr(value)[1:-1], quote(value, safe="", errors="replace")], mask)
    pattern = compile_secret_pattern(value for value in masks if value in text)
    return pattern.sub(lambda match: masks[match[0]], text).replace(f"://{MASK}@", "://<password>@")


def compile_secret_pattern(values: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches any of `values`, the longest first."""
    alternatives = [
        re.escape(value) if len(value) >= MIN_SUBSTRING_LENGTH else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
        for value in sorted(values, key=len, reverse=True)
    ]
    return re.compile("|".join(alternatives) or "(?!)")


@functools.lru_cache(maxsize=4096)
def _find_in_variable(name: str, value: str, is_inherited: bool) -> Mapping[str, str]:
    """An inherited environment has many random identifiers, so only a job's own values count by their look."""
    secrets = dict.fromkeys(_find_in_text(value), MASK)
    if _is_secret(name, value) or (not is_inherited and _looks_random(name, value)):
        long_lines = (line for line in value.splitlines() if len(line) > 16)  # an excerpt may cut a PEM key
        secrets |= dict.fromkeys([value, *long_lines], f"<{name}>")
    return secrets


def _is_secret(name: str, value: str) -> bool:
    return _is_secret_name(name) and not _HARMLESS_VALUE.fullmatch(value) and not _is_existing_path(value)


def _is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _NAME_WORD.findall(name)]
    if not words or name in ("PWD", "OLDPWD"):
        return False
    if _METADATA_WORD.fullmatch(words[-1]) and words[-2:] not in (["key", "id"], ["secret", "id"]):
        return False
    phrase = _MODEL_NAME.sub("model", " ".join(words))
    candidates = phrase.split() if name.isupper() or _SECRET_PHRASE.search(phrase) else phrase.split()[-1:]
    return any(map(_SECRET_WORD.fullmatch, candidates))


def _is_existing_path(value: str) -> bool:
    return os.sep in value and os.path.exists(value)


def _looks_random(name: str, value: str) -> bool:
    """Whether `value` has a long run of letters and digits that alternate, as generated keys do and names do not."""
    if _DIGEST_NAME.search(name) or not _OPAQUE_VALUE.fullmatch(value) or value.startswith("/"):
        return False
    runs = re.findall(r"[A-Za-z0-9]{16,}", value.replace("+", "").replace("/", "") if "-" not in value else value)
    is_uuid = re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", value)
    return bool(is_uuid) or any(len(re.findall(r"\d+|[A-Z]+|[a-z]+", run)) >= 0.35 * len(run) for run in runs)


def _find_in_arguments(arguments: Sequence[str]) -> Iterator[str]:
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        name, _, value = argument.partition("=")
        if re.fullmatch(r"[+\w.@/-]+", name) and _is_secret(name, value):
            yield value
        # Keys may be positional pairs too, as in `--opts wandb.api_key VALUE`.
        is_name = re.fullmatch(r"-[\w.-]+|[\w.]*[._](?i:token|key|password|secret)", previous)
        if is_name and not argument.startswith("--") and _is_secret(previous, argument):
            yield argument
        yield from _find_in_text(argument, is_command=True)


def _find_in_text(text: str, is_command: bool = False) -> Iterator[str]:
    """Yield the secrets in `text`. In a command, any value under a secret name counts."""
    yield from _KNOWN_FORMAT.findall(text)
    yield from _AUTHORIZATION.findall(text)
    for url in _URL.finditer(text):
        yield from _find_in_url(url)
    for match in _ASSIGNMENT.finditer(text):
        name, value = match["name"], match["double"] or match["single"] or match["bare"] or ""
        if match["separator"].strip(" \t'\",") == "" and not name.startswith("-"):
            continue
        if _is_secret(name, value) and (is_command or not _is_prose_or_code(name, value, bool(match["bare"]))):
            yield value
    if is_command:
        yield from re.findall(r"(?:^|\s)(?:-u|--user)[ =]['\"]?[^\s:]+:([^\s'\"]+)", text)
        yield from re.findall(r"\b(?:wandb|swanlab) login (?:--relogin )?([\w-]{16,})", text)


def _is_prose_or_code(name: str, value: str, is_unquoted: bool) -> bool:
    """Recognize `Unexpected key: fc1.weight`, `token=args.token` in a traceback, and `--token TOKEN` in a usage."""
    if name.lower() in ("key", "keys", "pass", "signature", "sig"):
        return True
    if name.startswith("-"):
        return value == name.lstrip("-").replace("-", "_").upper()
    return is_unquoted and not name.isupper() and not re.search(r"\d", value)


def _find_in_url(url: re.Match[str]) -> Iterator[str]:
    if userinfo := url["userinfo"]:
        username, _, password = userinfo.partition(":")
        candidates = [userinfo, password, unquote(password)] if password else [username]
        candidates += [username] if len(username) >= 16 else []  # https://TOKEN:x-oauth-basic@host
        is_login = not password and url.string.endswith(("ssh", "sftp"), 0, url.start())
        yield from (value for value in candidates if not is_login and not _HARMLESS_VALUE.fullmatch(value))
    if webhook := _WEBHOOK_LOCATION.fullmatch(url["location"]):
        yield webhook[1]
    for parameter in (url["query"] or "").split("&"):
        name, _, value = parameter.partition("=")
        if _is_secret(name, value):
            yield from (value, unquote(value))
