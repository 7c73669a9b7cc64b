import runpy
import traceback
from pathlib import Path

import huggingface_hub.constants
import pytest

from hier_peft import HierPeftError
from hier_peft.common.user_files import download as downloading
from tests.serving import QuietHandler, serving

CONTENT = bytes(range(256)) * 40


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr("time.sleep", lambda seconds: None)


def flaky(starts, bytes_a_request, takes_ranges=True):
    class Handler(QuietHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if takes_ranges else 0
            starts.append(start)
            sent = CONTENT[start:][: bytes_a_request(len(starts))]
            self.reply(206 if start else 200, sent, Content_Length=len(CONTENT) - start, ETag='"1"')

    return Handler


@pytest.mark.parametrize(("takes_ranges", "expected_starts"), [(True, [0, 1000]), (False, [0, 0])])
def test_a_cut_transfer_is_completed_and_then_cached(takes_ranges, expected_starts):
    starts = []
    with serving(flaky(starts, lambda request: 1000 if request == 1 else None, takes_ranges)) as address:
        assert downloading.download(f"{address}/data.tar.gz").read_bytes() == CONTENT
        assert downloading.download(f"{address}/data.tar.gz").name == "data.tar.gz"
    assert starts == expected_starts


def test_a_part_is_never_taken_for_the_whole_and_the_next_call_goes_on():
    starts = []
    with serving(flaky(starts, lambda request: 2000)) as address:
        with pytest.raises(HierPeftError, match="could not be downloaded"):
            downloading.download(f"{address}/data.tar.gz")
        assert downloading.download(f"{address}/data.tar.gz").read_bytes() == CONTENT
    assert starts == [0, 2000, 4000, 6000, 8000, 10000]


@pytest.mark.parametrize(("status", "message"), [(404, "404"), (200, "a web page")])
def test_what_is_not_the_file_is_refused(status, message):
    class Handler(QuietHandler):
        def do_GET(self):
            self.reply(status, b"<html>", Content_Type="text/html")

    with serving(Handler) as address, pytest.raises(HierPeftError, match=f"{message}.*--train_data"):
        downloading.download(f"{address}/data.tar.gz")


def test_a_redirect_is_followed_and_a_gzipped_file_stays_as_it_is():
    class Handler(QuietHandler):
        def do_GET(self):
            if self.path == "/data.gz":
                return self.reply(302, Location="/stored")
            self.reply(200, CONTENT, Content_Encoding="gzip")

    with serving(Handler) as address:
        assert downloading.download(f"{address}/data.gz").read_bytes() == CONTENT


def test_a_part_that_the_server_cannot_continue_is_dropped():
    ranges = []

    class Handler(QuietHandler):
        def do_GET(self):
            ranges.append(self.headers["Range"])
            if len(ranges) == 1:
                return self.reply(200, CONTENT[:1000], Content_Length=len(CONTENT), ETag='"1"')
            self.reply(*((416, b"") if ranges[-1] else (200, b"shorter")))

    with serving(Handler) as address:
        assert downloading.download(f"{address}/data").read_bytes() == b"shorter"
    assert ranges == [None, "bytes=1000-", None]


@pytest.mark.parametrize("header", ["ETag", "Last_Modified", "Unrelated"])
@pytest.mark.parametrize("heeds_if_range", [True, False])
def test_a_file_that_changes_between_two_tries_is_not_joined_to_its_old_start(header, heeds_if_range):
    new, requests = CONTENT[::-1], []

    class Handler(QuietHandler):
        def do_GET(self):
            requests.append(self.path)
            if len(requests) == 1:
                return self.reply(200, CONTENT[:1000], Content_Length=len(CONTENT), **{header: "old"})
            is_outdated = heeds_if_range and self.headers["If-Range"] == "old"
            start = 0 if is_outdated else int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.reply(206 if start else 200, new[start:], **{header: "new"})

    with serving(Handler) as address:
        assert downloading.download(f"{address}/data").read_bytes() == new


@pytest.mark.parametrize("path", ["data.jsonl?key=SECRET", "moved", "page?key=SECRET", "data.jsonl#SECRET"])
def test_no_error_shows_a_key_or_a_password(path):
    class Handler(QuietHandler):
        def do_GET(self):
            if self.path == "/moved":
                return self.reply(302, Location="/stored?signature=SECRET")
            self.reply(200 if self.path.startswith("/page") else 403, b"<html>", Content_Type="text/html")

    with serving(Handler) as address, pytest.raises(HierPeftError, match="could not be downloaded") as raised:
        downloading.download(f"{address.replace('//', '//user:SECRET@')}/{path}")
    assert "SECRET" not in "".join(traceback.format_exception(raised.type, raised.value, None))


@pytest.mark.parametrize("first", range(4))
def test_the_cache_is_where_hugging_face_has_it(first, monkeypatch):
    names = ["HF_ASSETS_CACHE", "HF_HOME", "XDG_CACHE_HOME"]
    for name in names[:first]:
        monkeypatch.delenv(name, raising=False)
    for name in names[first:]:
        monkeypatch.setenv(name, f"~/{name}/$HOME")
    theirs = runpy.run_path(huggingface_hub.constants.__file__)["HF_ASSETS_CACHE"]
    assert downloading.assets_cache() == Path(theirs)
