"""Scored responses, and blocks of examinees who answered the same items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from ..arrays import Bools, Floats, Ints, slices, threaded

MISSING = -1
HIGHEST_SCORE = 100
MIN_BLOCK_ROWS = 128  # examinees who must share a set of items to be worth a block of their own
POOLED_ROWS = 2048


@dataclass(frozen=True)
class Responses:
    """Scores from 0 as int8, persons x items, with MISSING where there is none."""

    codes: Ints

    @classmethod
    def of(cls, x: "ArrayLike | Responses") -> "Responses":
        """Check and code persons x items scores, with NaN (or None, or a mask) for missing."""
        if isinstance(x, Responses):
            return x
        values = x.astype(float).filled(np.nan) if np.ma.isMaskedArray(x) else np.asarray(x)  # pyright: ignore[reportAttributeAccessIssue]
        values = np.atleast_2d(values if values.dtype.kind in "biuf" else values.astype(float))
        if values.ndim != 2 or values.size == 0:
            raise ValueError(f"responses must be persons x items, not of shape {values.shape}")
        codes = np.empty(values.shape, dtype=np.int8)

        def convert(rows: slice) -> None:
            given, coded = values[rows], codes[rows]
            with np.errstate(invalid="ignore"):
                np.copyto(coded, given, casting="unsafe")
            valid = (coded == given) & (coded.view(np.uint8) <= HIGHEST_SCORE)
            if valid.all():
                return
            if not (valid | np.isnan(given)).all():
                row, item = np.argwhere(~valid & ~np.isnan(given))[0]
                raise ValueError(
                    f"row {rows.start + row}, item {item} holds {given[row, item]}: scores are "
                    f"whole numbers from 0 to {HIGHEST_SCORE}, with NaN for missing"
                )
            np.putmask(coded, ~valid, MISSING)

        list(threaded(convert, slices(*values.shape)))
        return cls(codes)

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def n_items(self) -> int:
        """The number of columns."""
        return self.codes.shape[1]

    @property
    def highest(self) -> Ints:
        """Each item's highest score."""
        return self.codes.max(axis=0)

    def check_fit(self, categories: Ints) -> None:
        """Refuse responses that items with these numbers of categories cannot have given."""
        if self.n_items != len(categories):
            raise ValueError(f"{self.n_items} columns for {len(categories)} items")
        if self.codes.max(initial=0) >= categories.min():
            over = np.flatnonzero(self.highest >= categories)
            if len(over):
                raise ValueError(f"items {over.tolist()} have scores above their highest category")

    def patterns(self, categories: Ints) -> "tuple[Responses, Ints] | None":
        """Return the distinct response patterns, and each examinee's index among them.

        Returns None unless the test is so short that examinees far outnumber the possible patterns.
        """
        if np.log(categories + 1).sum() >= np.log(len(self) / 2):
            return None
        self.check_fit(categories)
        shape = tuple(categories + 1)
        number = np.ravel_multi_index(tuple(self.codes.T - MISSING), shape)
        seen = np.bincount(number) > 0
        distinct = np.column_stack(np.unravel_index(np.flatnonzero(seen), shape)) + MISSING
        return Responses(distinct.astype(np.int8)), (np.cumsum(seen) - 1)[number]

    def blocks(self, categories: Ints, groups: Ints | None = None) -> list["Block"]:
        """Split examinees into blocks, by group and by the items that they answered.

        Those with a rare set of items are pooled, and those who answered nothing are left out.
        """
        self.check_fit(categories)
        groups = np.zeros(len(self), dtype=np.intp) if groups is None else groups
        if self.codes.min() >= 0 and groups.min() == groups.max():
            everyone, items = np.arange(len(self)), np.arange(self.n_items)
            return [
                Block(
                    rows=everyone,
                    items=items,
                    codes=self.codes,
                    categories=categories,
                    group=int(groups[0]),
                )
            ]
        order, sizes = group_equal_rows(self.codes >= 0, groups)
        common = np.repeat(sizes >= MIN_BLOCK_ROWS, sizes)
        parts = np.split(order[common], np.cumsum(sizes[sizes >= MIN_BLOCK_ROWS])[:-1])
        rare = order[~common]
        rare = rare[(self.codes[rare] >= 0).any(axis=1)]
        for rows in np.split(rare, np.flatnonzero(np.diff(groups[rare])) + 1):
            parts += np.split(rows, range(POOLED_ROWS, len(rows), POOLED_ROWS))
        blocks = [Block.of(self.codes, rows, categories, groups) for rows in parts if len(rows)]
        return [block for block in blocks if len(block.items)]


@dataclass(frozen=True)
class Booklets:
    """Responses kept form by form, each with its columns among all the items, to save memory."""

    parts: Sequence[tuple[Ints, Responses]]
    n_items: int

    def __len__(self) -> int:
        return sum(len(part) for _, part in self.parts)

    @property
    def highest(self) -> Ints:
        """Each item's highest score on any form."""
        highest = np.full(self.n_items, MISSING)
        for columns, part in self.parts:
            np.maximum.at(highest, columns, part.highest)
        return highest

    def blocks(self, categories: Ints, groups: Ints | None = None) -> list["Block"]:
        """Split each form as `Responses.blocks` does, with rows and items numbered overall."""
        blocks, start = [], 0
        for columns, part in self.parts:
            form_groups = None if groups is None else groups[start : start + len(part)]
            blocks += [
                replace(block, rows=block.rows + start, items=columns[block.items])
                for block in part.blocks(categories[columns], form_groups)
            ]
            start += len(part)
        return blocks


def group_equal_rows(flags: Bools, groups: Ints) -> tuple[Ints, Ints]:
    """Return an order that puts each group's equal rows together, and each run's length."""
    packed = np.packbits(flags, axis=1)
    words = np.zeros((len(flags), -(-packed.shape[1] // 8) * 8), dtype=np.uint8)
    words[:, : packed.shape[1]] = packed
    keys = np.vstack([words.view(np.int64).T, groups])
    order = np.lexsort(keys)
    changes = np.flatnonzero(np.diff(keys[:, order], axis=1).any(axis=0)) + 1
    return order, np.diff(changes, prepend=0, append=len(flags))


@dataclass(frozen=True)
class Block:
    """Some examinees' responses as a 0/1 design, so that a sum over items is a matrix product.

    The design has a column for each category above 0, then one for each item that some of the
    block left out (a gap).
    """

    rows: Ints
    items: Ints
    codes: Ints  # rows x items
    categories: Ints  # of each of the block's items
    group: int = 0

    @classmethod
    def of(cls, codes: Ints, rows: Ints, categories: Ints, groups: Ints) -> Self:
        """Take these rows of `codes`, and the items that any of them answered."""
        selected = codes.take(rows, axis=0)
        items = np.flatnonzero(selected.max(axis=0) >= 0)
        return cls(
            rows=rows,
            items=items,
            codes=selected.take(items, axis=1),
            categories=categories[items],
            group=int(groups[rows[0]]),
        )

    @cached_property
    def gaps(self) -> Ints:
        """The indices, within the block, of the items that some examinee left out."""
        if self.codes.min() >= 0:
            return self.items[:0]
        return np.flatnonzero(self.codes.min(axis=0) < 0)

    @cached_property
    def columns(self) -> tuple[Ints, Ints]:
        """Each design column's category, and its item's place in this block."""
        steps, places = np.nonzero(np.arange(1, self.categories.max())[:, None] < self.categories)
        return np.append(steps + 1, np.full(len(self.gaps), MISSING)), np.append(places, self.gaps)

    @cached_property
    def design(self) -> Ints:
        """The 0/1 matrix of rows x `columns`."""
        category, place = self.columns
        if len(category) == len(self.items):
            return self.codes
        return (self.codes.take(place, axis=1) == category.astype(np.int8)).view(np.int8)

    def linear(self, table: Floats) -> tuple[Floats, Floats]:
        """Express a sum over each examinee's responses as `base + design @ weights`.

        `table` is categories x items x ..., and the result is (base, weights).
        """
        category, place = self.columns
        item = self.items[place]
        weights = table[category, item]
        weights[category == MISSING] = 0
        return table[0, self.items].sum(axis=0), weights - table[0, item]

    def linear_in_gaps(self, table: Floats) -> tuple[Floats, Floats]:
        """As `linear`, for an items x ... table; the weights are for the design's gap columns."""
        return table[self.items].sum(axis=0), -table[self.items[self.gaps]]


def score_counts(codes: Ints, kind: Ints, kinds: int, categories: int) -> Ints:
    """Categories x kinds x items: how many examinees of each kind have each score."""
    ones, persons = np.ones(len(kind), dtype=np.int32), np.arange(len(kind) + 1)
    by_kind = scipy.sparse.csc_array((ones, kind, persons), (kinds, len(kind)))
    return np.stack([by_kind @ (codes == score).astype(np.int32) for score in range(categories)])


def add_by_category(counts: Floats, block: Block, by_column: Floats, everyone: Floats) -> None:
    """Add a block's sums by design column into `counts`, categories x items x ....

    `everyone` is the same sum over all the block's rows; category 0 gets what the columns leave.
    """
    category, place = block.columns
    item, scored = block.items[place], category != MISSING
    counts[0, block.items] += everyone
    np.subtract.at(counts[0], item, by_column)
    counts[category[scored], item[scored]] += by_column[scored]


def map_blocks(
    blocks: Sequence[Block],
    persons: int,
    prepare: Callable[[Block], Callable[[Ints | slice], Sequence[Floats | Ints]]],
    results: int,
    cells: int | None = None,
) -> Floats:
    """Compute `results` x persons, a chunk of each block at a time; NaN for those in no block.

    `prepare(block)` returns a function that takes rows of the block and returns `results` arrays.
    """
    out = np.full((results, persons), np.nan)

    def run(job: tuple[Block, Callable[[Ints | slice], Sequence[Floats | Ints]], slice]) -> None:
        block, work, rows = job
        # A single row is done twice: NumPy sums one column in another order than several, which
        # would change the last digit.
        chosen = np.array([rows.start] * 2) if rows.stop - rows.start == 1 else rows
        for result, values in zip(out, work(chosen), strict=True):
            result[block.rows[chosen]] = values

    for start in range(0, len(blocks), 16):  # a few blocks' tables in memory at a time
        prepared = [(block, prepare(block)) for block in blocks[start : start + 16]]
        jobs = [
            (b, work, rows) for b, work in prepared for rows in slices(*b.codes.shape, cells=cells)
        ]
        list(threaded(run, jobs))
    return out


def round_for_exact_sums(table: Floats) -> Floats:
    """Round to multiples of 2^-36, whose sums are exact in whatever order BLAS adds them."""
    return np.rint(table * 2.0**36) / 2.0**36
