import { expect, test } from "vitest";
import { Cursor, MAX_PRIORITIES } from "../../../src/core/claim/cursor.js";

const RECENT = 1_000;
const at = (positions, previous?) => Cursor.at({ positions, recent: () => RECENT }, previous);
const job = (priority, at, id) => ({ priority, at, id });
const recent = (priority) => job(priority, RECENT, 0);

test("it starts at each head, highest priority first, and always covers priority 0", () => {
  expect(at([job(-1, 10, 3), job(5, 20, 7)]).positions).toEqual([
    job(5, 20, 7),
    recent(0),
    job(-1, 10, 3),
  ]);
});

test("it does not skip to a head that is due later, since new jobs come before that", () => {
  expect(at([job(0, 5_000, 9)]).positions).toEqual([recent(0)]);
});

test("a full claim moves its last priority on, empties those above and leaves those below", () => {
  const cursor = at([job(5, 20, 7), job(0, 30, 8), job(-1, 10, 3)]);
  cursor.advance(job(0, 40, 12));
  expect(cursor.positions).toEqual([recent(5), job(0, 40, 12), job(-1, 10, 3)]);

  cursor.advance(undefined);
  expect(cursor.positions).toEqual([recent(5), recent(0), recent(-1)]);
});

test("the next cursor goes back to a job that committed late, and remembers priorities", () => {
  const first = at([job(5, 20, 7), job(0, 30, 8)]);
  first.advance(job(0, 40, 12));
  expect(at([job(0, 35, 9)], first).positions).toEqual([recent(5), job(0, 35, 9)]);
});

test("there is none for more priorities than it can hold", () => {
  const heads = (count) => Array.from({ length: count }, (_, priority) => job(priority, 1, 1));
  expect(at(heads(MAX_PRIORITIES)).positions).toHaveLength(MAX_PRIORITIES);
  expect(at(heads(MAX_PRIORITIES + 1))).toBeUndefined();
});
