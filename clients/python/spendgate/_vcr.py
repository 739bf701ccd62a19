"""Has VCR.py step aside for the hosts that spendgate answers for. For the others it only plays."""

from __future__ import annotations

import base64
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from . import _doors, _proxy

FILTERS = ("filter_query_parameters", "filter_post_data_parameters")


def step_aside() -> None:
    """Changes each module once it is imported, so that a suite which does not use VCR.py does not load it."""
    if not _proxy.is_running() or find_spec("vcr") is None or find_spec("wrapt") is None:
        return
    # VCR.py depends on wrapt.
    after_import = __import__("wrapt").register_post_import_hook
    after_import(_change_vcr, "vcr")
    after_import(_stay_ahead_of_pytest, "_pytest.assertion")
    after_import(_keep_cassettes, "pytest_recording._vcr")
    after_import(_unblock_the_proxy, "pytest_recording.network")


@lru_cache(maxsize=1)
def _run() -> dict[str, Any]:
    return _proxy.tell("recorder-start")


def _origin(uri: object) -> tuple[str, int] | None:
    """The host and the port of an address. A filter may have left none."""
    try:
        address = urlsplit(str(uri))
        port = address.port or (443 if address.scheme == "https" else 80)
    except ValueError:
        return None
    return (address.hostname, port) if address.hostname else None


def _change_vcr(vcr: Any) -> None:
    context, cassette_class = vcr.cassette.CassetteContextDecorator, vcr.cassette.Cassette
    install, configure = context._patch_generator, vcr.VCR._build_before_record_request

    def install_where_needed(self: Any, cassette: Any) -> Iterator[Any]:
        with _opened(cassette) as is_needed, ExitStack() as patches:
            if is_needed:
                cassette.record_mode = vcr.record_mode.RecordMode.NONE
                patches.enter_context(contextmanager(install)(self, cassette))
            yield cassette

    def configure_and_name_filters(self: Any, options: dict[str, Any]) -> Any:
        before_record = configure(self, options)
        filters = [it for option in FILTERS for it in options.get(option, getattr(self, option)) or ()]
        before_record.filtered = [str(it[0] if isinstance(it, tuple) else it) for it in filters]
        return before_record

    context._patch_generator = install_where_needed
    vcr.VCR._build_before_record_request = configure_and_name_filters
    cassette_class._save = lambda *_, **__: None
    # A test may assert that its cassette was used.
    played, all_played = cassette_class.play_count.fget, cassette_class.all_played.fget
    cassette_class.play_count = property(lambda self: played(self) + _requests_during(self))
    cassette_class.all_played = property(lambda self: all_played(self) or self.play_count >= len(self))


def _requests_during(cassette: Any) -> int:
    number = getattr(cassette, "_spendgate_number", None)
    return 0 if number is None else int(_proxy.tell("recorder-count", cassette=number)["requests"])


@contextmanager
def _opened(cassette: Any) -> Iterator[bool]:
    """Tells spendgate of a cassette, and says whether VCR.py must still answer for any host."""
    before_record, play = cassette._before_record_request, cassette.play_response
    number = cassette._spendgate_number = _proxy.tell(
        "recorder-open",
        path=str(Path(str(cassette._path)).absolute()),
        content=_content(cassette) if _run()["imports"] else None,
        filtered=getattr(before_record, "filtered", []),
        repeats=bool(getattr(cassette, "allow_playback_repeats", False)),
    )["cassette"]
    recorded = {origin for origin in (_origin(request.uri) for request in cassette.requests) if origin}

    def passes(origin: tuple[str, int] | None) -> bool:
        if origin is None:
            return False
        route = {"door": True} if _doors.is_the_proxy(origin) else _doors.route(*origin)
        return bool(route["door"] or (route["may_reach"] and origin not in recorded))

    def play_and_tell(request: Any) -> Any:
        response = play(request)
        body = (
            request.body.decode(errors="replace") if isinstance(request.body, bytes) else _json(request.body)
        )
        _proxy.tell("recorder-played", method=request.method, url=request.uri, body=body)
        return response

    # VCR.py sends on a request for which this gives None.
    cassette._before_record_request = lambda request: (
        None if passes(_origin(request.uri)) else before_record(request)
    )
    cassette.play_response = play_and_tell
    try:
        with _doors.in_use(recorded):
            yield not (_run()["takes_any_host"] and all(map(passes, recorded)))
    finally:
        _proxy.tell("recorder-close", cassette=number)


def _content(cassette: Any) -> str:
    """The cassette as it was loaded, which holds for any serializer, persister and hook."""
    return _json(
        {"interactions": [{"request": sent._to_dict(), "response": got} for sent, got in cassette.data]}
    )


def _json(document: object) -> str:
    def plain(value: Any) -> Any:
        if hasattr(value, "getvalue"):
            return value.getvalue()
        if isinstance(value, (bytes, bytearray)):
            return {"base64_string": base64.b64encode(value).decode()}
        if hasattr(value, "items"):
            return dict(value.items())
        return list(value) if hasattr(value, "__iter__") else str(value)

    return json.dumps(document, default=plain)


def _stay_ahead_of_pytest(module: Any) -> None:
    """pytest puts an importer for its plugins before all others, where wrapt would not see them imported."""
    install, finder = module.install_importhook, __import__("wrapt").importer.ImportHookFinder

    def install_behind_wrapt(*given: Any, **named: Any) -> Any:
        hook = install(*given, **named)
        sys.meta_path.sort(key=lambda it: not isinstance(it, finder))
        return hook

    module.install_importhook = install_behind_wrapt


def _keep_cassettes(module: Any) -> None:
    """In the mode `rewrite`, pytest-recording deletes a cassette before VCR.py opens it."""
    merge = module.merge_kwargs
    module.merge_kwargs = lambda *given, **named: {**merge(*given, **named), "record_mode": "none"}


def _unblock_the_proxy(module: Any) -> None:
    """`--block-network` goes on blocking every other address."""
    make_guard = module.make_network_guard

    def make_guard_with_a_gap(connect: Any, *given: Any, **named: Any) -> Any:
        guard = make_guard(connect, *given, **named)

        def connect_or_block(self: Any, address: Any, *rest: Any) -> Any:
            return (connect if _doors.leads_to_the_proxy(address) else guard)(self, address, *rest)

        return connect_or_block

    module.make_network_guard = make_guard_with_a_gap
