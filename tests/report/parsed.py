"""Rebuilds a run's page, and reads it without a browser."""

from html.parser import HTMLParser

from harness_jax.report import page
from tests.report.made_up import data_of, page_of


class Parsed(HTMLParser):
    """The page's tags, its visible words, and the rows of its tables."""

    def __init__(self, folder):
        super().__init__()
        self.tags, self.rows, self._words = [], [], []
        page.rebuild(folder)
        self.html = page_of(folder)
        self.feed(self.html)
        self.text, self.data = " ".join(" ".join(self._words).split()), data_of(self.html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, *(name for name, _ in attributes)))
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("script", "style"):
            self._words.append(data)
            if self.lasttag in ("td", "th"):
                self.rows[-1].append(data)

    def tree(self, place=0):
        revisions = self.data["lineages"][place]["revisions"]
        return [(each["name"], each["state"], each["score"]) for each in revisions]

    def changes(self):
        return {each["title"]: (each["fixed"], each["broken"]) for each in self.data["comparisons"]}
