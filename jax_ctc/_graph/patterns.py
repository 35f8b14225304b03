"""The graph of a regular expression, over the characters that a vocabulary can spell.

The pattern is read by the parser inside Python's `re`, so that the syntax is exactly Python's.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from jax_ctc._graph.acceptor import after_markers, build_acceptor
from jax_ctc._graph.arcs import Arcs
from jax_ctc._graph.automaton import Dfa, Nfa, TooLargeError
from jax_ctc._vocabulary import BOUNDARY, WordRules, composed, is_name, letters_with_marks

# Within these, a pattern is refused in under two seconds. They allow a few hundred thousand arcs.
_LONGEST_PATTERN = 150_000
_BUDGET = 2_000_000
_STEPS_TO_PARSE = 6  # For each of the pattern's characters.
_STEPS_PER_CHARACTER = 2
_STEPS_PER_ACCENTED_CHARACTER = 20

# A bar, or a part of a pattern in which a bar is no choice: an escape, a comment or a class.
_BAR_OR_LOOK_ALIKE = re.compile(r"\\.|\(\?#[^)]*\)|\[\^?\]?(?:\\.|[^\]\\])*\]|\|", re.DOTALL)
_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": r"\s",
    "CATEGORY_NOT_SPACE": r"\S",
    "CATEGORY_WORD": r"\w",
    "CATEGORY_NOT_WORD": r"\W",
}
_UNSUPPORTED = {
    "ASSERT": "a look-around",
    "ASSERT_NOT": "a look-around",
    "FAILURE": "a look-around",
    "AT": r"`\b` or `\B`, which is a look-around",
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a back-reference",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive repeat",
}

_Item = tuple[Any, Any]  # An operator of the parser's tree, and its argument.


def pattern_arcs(pattern: str, rules: WordRules) -> Arcs:
    if not isinstance(pattern, str):
        raise TypeError(f"`pattern` must be a string, not {type(pattern).__name__}.")
    try:
        if len(pattern) > _LONGEST_PATTERN:
            raise TooLargeError
        tree, nfa = _parse(composed(pattern)), Nfa(_BUDGET)
        nfa.spend(_STEPS_TO_PARSE * len(pattern))
        nfa.finals.add(_Expander(nfa, rules, pattern, tree).sequence(tree, 0))
        acceptor = build_acceptor(nfa, rules)
    except (TooLargeError, RecursionError):
        raise ValueError(
            "The pattern needs too large a graph. A graph grows quickly when repeats are nested, "
            "or when a counted repeat follows a loop that can match the same text, as in "
            "`.*A.{20}`. A counted repeat such as `\\w{20}` needs 20 arcs for each token that "
            "matches, so with a large vocabulary prefer `+` or `*`. For a long list of choices, "
            "use `LabelGraph.from_phrases`."
        ) from None
    if not acceptor.finals:
        raise ValueError(
            f"No sequence of this vocabulary's tokens matches {pattern!r}. Its pieces may not "
            "be able to start or end a word as the pattern needs."
        )
    return after_markers(acceptor, dict.fromkeys(acceptor.finals, 0.0), rules)


def _parse(pattern: str) -> Any:
    try:
        tree = _parser.parse(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"`pattern` is not a regular expression: {error}.") from None
    if tree.state.flags != re.UNICODE:
        raise _unsupported("a flag")
    if "|" not in pattern:
        return tree
    # The parser makes a class of `a|b`, in which a letter with no token would go unnoticed. An
    # empty group before each bar stops that.
    return _parser.parse(_BAR_OR_LOOK_ALIKE.sub(lambda x: "()|" if x[0] == "|" else x[0], pattern))


def _unsupported(construct: str) -> ValueError:
    return ValueError(
        f"`pattern` has {construct}. Patterns may have characters, classes, groups, `|`, repeats "
        "and anchors, but no flags, back-references, look-arounds or atomic groups."
    )


def _named_ranges(items: Iterable[_Item]) -> Iterator[tuple[int, int]]:
    """The first and last code points of each literal and each range that a pattern asks for."""
    for operator, argument in items:
        match operator.name, argument:
            case "LITERAL", code:
                yield code, code
            case "RANGE", (first, last):
                yield first, last
            case "IN", members if (_parser.NEGATE, None) not in members:
                yield from _named_ranges(members)
            case "BRANCH", (_, choices):
                yield from _named_ranges(itertools.chain.from_iterable(choices))
            case "SUBPATTERN" | "MAX_REPEAT" | "MIN_REPEAT", (*_, body):
                yield from _named_ranges(body)


def _source(item: _Item) -> str:
    """An item that matches one character, written as a pattern again."""
    operator, argument = item
    match operator.name, argument:
        case "LITERAL", code:
            return re.escape(chr(code))
        case "NOT_LITERAL", code:
            return f"[^{re.escape(chr(code))}]"
        case "RANGE", (first, last):
            return f"{re.escape(chr(first))}-{re.escape(chr(last))}"
        case "NEGATE", _:
            return "^"
        case "CATEGORY", category:
            return _CATEGORIES[category.name]
        case "IN", [(_parser.CATEGORY, _) as category]:
            return _source(category)
        case "IN", members:
            return f"[{''.join(map(_source, members))}]"
        case "ANY", _:
            return "."
    raise _unsupported(_UNSUPPORTED.get(operator.name, f"the operator {operator.name}"))


class _Expander:
    """Each method adds a part of the parser's tree after a state, and returns where it ends."""

    def __init__(self, nfa: Nfa, rules: WordRules, pattern: str, tree: Any) -> None:
        self._nfa, self._rules, self._alphabet = nfa, rules, rules.alphabet()
        self._forms: dict[str, Dfa | None] = {}  # None is a word boundary.
        # The letters of a token such as `<unk>` can match a character class. They can match literal
        # text only if the pattern holds the whole token.
        texts = [piece.text for piece in rules.pieces]
        self._names = set("".join(filter(is_name, texts)))
        lenders = [x for x in texts if not is_name(x) or x in pattern.replace("\\", "")]
        written = composed(BOUNDARY.join(lenders))
        self._characters = {BOUNDARY, *written, *self._alphabet.composites}
        if self._alphabet.has_bytes:  # Bytes spell anything, but `.` should not bring in all of it.
            for first, last in set(_named_ranges(tree)):
                nfa.spend(_STEPS_PER_CHARACTER * (last + 1 - first))
                self._characters.update(map(chr, range(first, last + 1)))
        self._characters = {c for c in self._characters if not "\ud800" <= c <= "\udfff"}

    def sequence(self, items: Iterable[_Item], state: int) -> int:
        for is_text, group in itertools.groupby(items, lambda item: item[0] is _parser.LITERAL):
            if is_text:
                for letter in letters_with_marks("".join(chr(code) for _, code in group)):
                    state = self._letter(letter, state)
            else:
                for item in group:
                    state = self._item(item, state)
        return state

    def _item(self, item: _Item, state: int) -> int:
        nfa, (operator, argument) = self._nfa, item
        match operator.name, argument:
            case "BRANCH", (_, choices):
                end = nfa.add_state()
                for choice in choices:
                    nfa.add_epsilon(self.sequence(choice, self._after(state)), end)
                return end
            case "SUBPATTERN", (_, added_flags, removed_flags, body):
                if added_flags or removed_flags:
                    raise _unsupported("a flag")
                return self.sequence(body, state)
            case "MAX_REPEAT" | "MIN_REPEAT", (least, most, body):
                return self._repeat(body, least, most, state)
            case "AT", anchor if anchor.name.startswith("AT_BEGINNING"):
                return nfa.add_condition(nfa.at_start, state)
            case "AT", anchor if anchor.name.startswith("AT_END"):
                return nfa.add_condition(nfa.at_end, state)
        return self._class(_source(item), state)

    def _repeat(self, body: Iterable[_Item], least: int, most: int, state: int) -> int:
        for _ in range(least):
            state = self.sequence(body, self._after(state))
        end = self._nfa.add_state()
        if most == _parser.MAXREPEAT:
            loop = self._after(state)
            self._nfa.add_epsilon(self.sequence(body, self._after(loop)), loop)
            state = loop
        else:
            for _ in range(most - least):
                self._nfa.add_epsilon(state, end)
                state = self.sequence(body, self._after(state))
        self._nfa.add_epsilon(state, end)
        return end

    def _after(self, state: int) -> int:
        """A new state, so that no other part of the pattern shares what is added to it."""
        self._nfa.add_epsilon(state, new_state := self._nfa.add_state())
        return new_state

    def _letter(self, letter: str, state: int) -> int:
        """A literal character, with any marks that follow it."""
        source = re.escape(letter)
        if source not in self._forms:
            if not self._characters.issuperset(letter):
                raise ValueError(f"Cannot spell the pattern: {self._why_not(letter)}")
            self._forms[source] = None if letter == BOUNDARY else self._automaton([letter])
        return self._add(self._forms[source], state)

    def _why_not(self, letter: str) -> str:
        if letter.isspace() or self._rules.encode(letter) is not None:
            return (
                f"decoded text never holds {letter!r}. Write the pattern to match what "
                "`Vocabulary.decode` returns."
            )
        return self._rules.why_not(letter)

    def _class(self, source: str, state: int) -> int:
        if source not in self._forms:
            self._nfa.spend(len(self._characters) // 4)
            matches = list(filter(re.compile(source).fullmatch, self._characters))
            if not matches:
                reason = f"no token has a character that `{source}` matches."
                if any(map(re.compile(source, re.IGNORECASE).fullmatch, self._characters)):
                    reason += " Only the letter case differs."
                raise ValueError(f"Cannot spell the pattern: {reason}")
            matches += filter(re.compile(source).fullmatch, self._names)
            is_boundary = source == r"\s" and set(matches) == {BOUNDARY}
            self._forms[source] = None if is_boundary else self._automaton(matches)
        return self._add(self._forms[source], state)

    def _automaton(self, letters: list[str]) -> Dfa:
        """An automaton of every way in which tokens may spell any one of the letters."""
        alphabet = self._alphabet
        forms: list[str] = []
        for letter in letters:
            own = alphabet.forms(letter)
            is_plain = own == [letter]
            self._nfa.spend(_STEPS_PER_CHARACTER if is_plain else _STEPS_PER_ACCENTED_CHARACTER)
            forms += map(alphabet.symbols, own)
        return Dfa.of(forms)

    def _add(self, forms: Dfa | None, state: int) -> int:
        if forms is None:
            return self._nfa.add_condition(self._nfa.at_boundary, state)
        return self._nfa.add_character(state, forms)
