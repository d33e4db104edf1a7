"""Reading a report without a browser."""

import html
import re
from pathlib import Path


def words():
    """What the report says, in order."""
    body = Path("r.html").read_text().partition("<script>")[0].partition("</h1>")[2]
    return html.unescape(re.sub("<[^>]*>", "\n", body)).strip()
