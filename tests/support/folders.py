"""The rule, for import-linter, that no folders import each other in a circle.

Its own contracts take a subfolder as part of its parent, and so cannot see a circle between them.
"""

import graphlib
import itertools
from collections import defaultdict

from importlinter import Contract, ContractCheck, fields, output


class AcyclicFolders(Contract):
    #: The package's own files stand at several layers, so they count as no folder.
    package = fields.StringField()

    def check(self, graph, verbose):
        modules = graph.find_descendants(self.package)
        parents = {module: module.rpartition(".")[0] for module in modules}
        folders = set(parents.values()) - {self.package}
        homes = {module: module if module in folders else parents[module] for module in modules}
        # For each folder, the others that it imports, each with one such import.
        needs = defaultdict(dict)
        for module, home in homes.items():
            for imported in graph.find_modules_directly_imported_by(module) & modules:
                if home in folders and homes[imported] != home:
                    needs[home][homes[imported]] = f"{module} -> {imported}"
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            circle = [needs[user][used] for used, user in itertools.pairwise(error.args[1])]
            return ContractCheck(kept=False, metadata={"circle": circle})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        for line in check.metadata["circle"]:
            output.print_error(line)
