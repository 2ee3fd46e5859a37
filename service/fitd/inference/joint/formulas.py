"""Where each derived quantity of a joint fit is answered: once, or in every member."""

from collections.abc import Mapping, Sequence

from fitd.formula.syntax import parse
from fitd.problem.joint import Id, own_name
from fitd.problem.spec import FitSpec
from fitd.runtime.errors import FitError, listed, pointer_to, quoted
from fitd.runtime.record import Record


class Formulas(Record, frozen=True):
    """The caller's derived quantities, by where they are answered."""

    joint: Mapping[str, str]
    #: Those for each member, with the joint ones that they name.
    each: Mapping[str, str]
    #: The members' own parameters that the joint ones name, as (member, parameter).
    places: list[tuple[int, int]]
    #: Every parameter that any of them names.
    used: list[int]


def sort_formulas(spec: FitSpec, ids: Sequence[Id], names: tuple[str, ...]) -> Formulas:
    """A formula is the joint fit's if it names a member, or only shared parameters."""
    shared, members = set(spec.shared or ()), {str(name): k for k, name in enumerate(ids)}
    own, naming_members = {*names, *spec.model.derived} - shared, set[str]()
    words = {name: set(parse(text, names).names) for name, text in spec.derived.items()}
    places = set[tuple[int, int]]()
    for name, named in words.items():
        found = [_place(word, names, members, shared, name) for word in named - own - shared]
        places.update(filter(None, found))
        if any(found) or named & naming_members:
            naming_members.add(name)
        if named & own and name in naming_members:
            plain = min(named & own)
            raise FitError(
                f"In derived {quoted(name)}: {quoted(plain)} differs between the data sets, and "
                f"the formula names one of them. Say whose it is, as in {own_name(plain, ids[0])}.",
                pointer_to("derived", name),
                "mixes own and named parameters",
            )
        if named & own or name in names:  # The members refuse a name that is taken.
            own.add(name)
    needed = own.copy()
    for name in reversed(words):
        needed |= words[name] if name in needed else set()
    mentioned = set[str]().union(*words.values())
    return Formulas(
        {name: text for name, text in spec.derived.items() if name not in own},
        {name: text for name, text in spec.derived.items() if name in needed},
        sorted(places),
        sorted({k for k, name in enumerate(names) if name in mentioned} | {k for _, k in places}),
    )


def _place(
    word: str, names: tuple[str, ...], members: Mapping[str, int], shared: set[str], formula: str
) -> tuple[int, int] | None:
    """The member and the parameter in a name such as ec50[A]."""
    for index, name in enumerate(names):
        if not (word.startswith(f"{name}[") and word.endswith("]")):
            continue
        member = word[len(name) + 1 : -1]
        if name not in shared and member in members:
            return members[member], index
        remedy = f"No data set has the id {quoted(member)}. The ids are {listed(members)}."
        if name in shared:
            remedy = f"{quoted(name)} is shared, so write it without an id."
        detail = f"In derived {quoted(formula)}: there is no {quoted(word)}. {remedy}"
        raise FitError(detail, pointer_to("derived", formula), "unknown parameter")
    return None
