"""Fetching a file. It gets its final name only once it has arrived whole."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pooch
import requests

from oodbench.data.progress import progress
from oodbench.errors import UsageError

TIMEOUT = 60  # seconds without a byte
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)", re.IGNORECASE)


def download(url: str, checksum: str | None, folder: Path) -> Path:
    """`checksum` reads like "md5:...". A file that is already there, and matches it, is not fetched again."""
    name = Path(urlsplit(url).path).name
    if name in ("", ".."):
        raise UsageError(f"{url} names no file. Give the address of the archive itself.")
    pooch.get_logger().setLevel("WARNING")
    advice = f"Try again, or fetch it yourself and put it at {folder / name}."
    try:
        return Path(pooch.retrieve(url, checksum, name, folder, downloader=_fetch))
    except UsageError as error:
        raise UsageError(f"{error} {advice}") from None
    except requests.HTTPError as error:
        cause = f"the server answered {error.response.status_code} {error.response.reason}"
    except requests.exceptions.ChunkedEncodingError:
        cause = "the connection was cut before the whole file had arrived"
    except requests.RequestException as error:
        cause = f"the connection failed ({_first_cause(error)})"
    except ValueError:
        cause = f"what arrived does not have the checksum {checksum}, so it is incomplete or another file"
    except OSError as error:
        cause = f"it cannot be written to {folder} ({error.strerror or error})"
    raise UsageError(f"{url} could not be downloaded: {cause}. {advice}")


def _fetch(url: str, target: str, _: Any) -> None:
    # Asking for no encoding keeps a server from sending a .gz file in a way that requests would unpack.
    with requests.get(url, stream=True, timeout=TIMEOUT, headers={"Accept-Encoding": "identity"}) as response:
        response.raise_for_status()
        length = response.headers.get("Content-Length", "")
        title = f"Downloading {url}"
        with (
            progress(title, int(length) if length.isdecimal() else None) as report,
            Path(target).open("wb") as file,
        ):
            for chunk in response.iter_content(2**20):
                if file.tell() == 0 and _WEB_PAGE.match(chunk):
                    raise UsageError(
                        f"{url} gave an HTML page in place of data: a login or an error, perhaps."
                    )
                file.write(chunk)
                report(file.tell())
            if file.tell() == 0:
                raise UsageError(f"{url} gave an empty file.")


def _first_cause(error: BaseException) -> BaseException:
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error
