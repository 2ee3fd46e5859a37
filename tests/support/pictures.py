"""A plot, read back from its SVG."""

import re
from xml.etree import ElementTree

import numpy as np


class Picture:
    def __init__(self, client, body, path="/v1/plot", **query):
        response = client.post(path, json=body, params=query)
        assert response.status_code == 200, response.text
        assert response.headers["content-type"] == "image/svg+xml"
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        self.root = ElementTree.fromstring(response.content, parser)
        #: Matplotlib puts each text in a comment before its outlines.
        self.texts = [node.text.strip() for node in self.root.iter(ElementTree.Comment)]

    def part(self, name):
        return self.root.find(f".//*[@id='{name}']")

    def markers(self, name):
        uses = self.part(name).findall(".//{*}use")
        return np.array([[float(use.get("x")), float(use.get("y"))] for use in uses])

    def curve(self, name="curve"):
        path = self.part(name).find("{*}path").get("d")
        return np.array(re.findall(r"-?[\d.]+", path), float).reshape(-1, 2)
