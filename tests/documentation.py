"""The examples in docs/, for tests that run them."""

import re

from tbpipe.study.shipped import SHIPPED


def read_code_blocks(page, language, heading=""):
    """Return the code blocks in `language` that follow `heading` on a page."""
    text = (SHIPPED / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text[text.index(heading) :], re.MULTILINE | re.DOTALL)
