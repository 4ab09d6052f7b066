"""Polynomials with integer coefficients, in which the variables are dims whose size is known only at run time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from mypy.types import Type


@dataclass(frozen=True, order=True)
class Variable:
    """A dim's class or a type variable."""

    name: str
    key: str
    type: Type = field(compare=False)


Monomial = tuple[Variable, ...]


@dataclass(frozen=True)
class Polynomial:
    """A sum of terms. They are kept in one order, highest degree first, so that equal polynomials compare equal."""

    terms: tuple[tuple[Monomial, int], ...]

    @staticmethod
    def of(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        sums: Counter[Monomial] = Counter()
        for monomial, coefficient in terms:
            sums[tuple(sorted(monomial))] += coefficient
        return Polynomial(tuple(sorted((term for term in sums.items() if term[1]), key=lambda t: (-len(t[0]), t[0]))))

    @staticmethod
    def constant(value: int) -> Polynomial:
        return Polynomial((((), value),) if value else ())

    @staticmethod
    def variable(variable: Variable) -> Polynomial:
        return Polynomial((((variable,), 1),))

    @property
    def value(self) -> int | None:
        """The number that it stands for, if it has no variables."""
        return None if self.variables else sum(coefficient for _, coefficient in self.terms)

    @property
    def variables(self) -> set[Variable]:
        return {variable for monomial, _ in self.terms for variable in monomial}

    @property
    def sign(self) -> int | None:
        """-1, 0 or 1, if that is its sign for all positive sizes."""
        signs = {1 if coefficient > 0 else -1 for _, coefficient in self.terms} or {0}
        return signs.pop() if len(signs) == 1 else None

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of(self.terms + other.terms)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * Polynomial.constant(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of((a + b, m * n) for a, m in self.terms for b, n in other.terms)

    def divide(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """The quotient and the remainder of long division by a divisor that isn't zero."""
        leading, scale = divisor.terms[0]
        quotient = remainder = Polynomial(())
        rest = self
        while rest.terms:
            monomial, coefficient = rest.terms[0]
            if Counter(leading) <= Counter(monomial) and coefficient // scale:
                step = Polynomial.of([(tuple((Counter(monomial) - Counter(leading)).elements()), coefficient // scale)])
                quotient, rest = quotient + step, rest - step * divisor
            else:
                remainder, rest = remainder + Polynomial(rest.terms[:1]), Polynomial(rest.terms[1:])
        return quotient, remainder

    def reduced(self) -> Polynomial:
        """Without the variables that every term has as factors."""
        factors = [Counter(monomial) for monomial, _ in self.terms]
        common = factors[0] if factors else Counter()
        for factor in factors:
            common = common & factor
        return Polynomial.of((tuple((f - common).elements()), n) for f, (_, n) in zip(factors, self.terms))

    def __str__(self) -> str:
        def show(monomial: Monomial, coefficient: int) -> str:
            number = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
            return "+-"[coefficient < 0] + "*".join([*number, *(variable.name for variable in monomial)])

        return "".join(show(*term) for term in self.terms).removeprefix("+") or "0"
