import { expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { errorOf, refusalOf } from "../../support/queue-checks.js";
import { type Case, define, expectInvalid, newQueue } from "../../support/refusals.js";

test.for<Case>([
  [{ dealy: "1s" }, /unknown option "dealy"/],
  [{ delay: "30" }, /delay must be .* a unit/],
  [{ delay: "1h 30" }, /delay must be .* a unit/],
  [{ delay: "soon" }, /delay .* got "soon"/],
  [{ delay: -1e12 }, /delay must be a duration from 0ms/],
  [{ delay: Number.NaN }, /delay .* got NaN/],
  [{ delay: 1e300 }, /delay must be a duration/],
  [{ delay: new Date(0) }, /delay .* got a Date/],
  [{ delay: 1, runAt: new Date(0) }, /either delay or runAt/],
  [{ runAt: new Date("") }, /runAt .* an invalid Date/],
  [{ runAt: new Date(8e15) }, /runAt must be/],
  [{ runAt: 1_900_000_000 }, /runAt must be/],
  [{ runAt: "2030-01-31T09:00:00" }, /runAt .* with a zone/],
  [{ runAt: "2030-02-30T09:00:00Z" }, /runAt must be/],
  [{ runAt: "2030-01-31T25:00:00Z" }, /runAt must be/],
  [{ priority: 1.5 }, /priority must be a whole number/],
  [{ priority: 2 ** 31 }, /priority must be a whole number/],
  [{ maxAttempts: 0 }, /maxAttempts must be a whole number/],
  [5_000, /options must be an object/],
])("enqueue and enqueueMany refuse %o", async ([options, message]) => {
  const { enqueue, enqueueMany } = newQueue().define("receipt");
  expectInvalid(await refusalOf((db) => enqueue(db, 1, options as never)), message);
  expectInvalid(await refusalOf((db) => enqueueMany(db, [1], options as never)), message);
  const forSecond = (n: unknown) => (n === 2 ? options : {}) as never;
  expectInvalid(await refusalOf((db) => enqueueMany(db, [1, 2], forSecond)), /job 1/);
});

test("enqueue refuses a missing handle, and enqueueMany anything but an array", async () => {
  const { enqueue, enqueueMany } = newQueue().define("receipt");
  expectInvalid(await errorOf(() => enqueue({ orderId: 1 } as never)), /Drizzle `db` or `tx`/);
  expect((await refusalOf((db) => enqueueMany(db, "ab" as never))).message).toContain("an array");
});

const { orders } = schema;

const select = (db, fields) => db.select(fields).from(orders);

const linked = () => define({ link: () => ({}) });

test.for([
  [(db) => define().enqueueFrom(db, [{ payload: 1 }]), "a Drizzle select"],
  [(db) => define().enqueueFrom(db, select(db)), 'the field "id"'],
  [(db) => define().enqueueFrom(db, select(db, { uniqueKey: orders.id })), "needs a `payload`"],
  [
    (db) => define().enqueueFrom(db, select(db, { payload: orders.id }), { fifoKey: "a" }),
    '"fifoKey"',
  ],
  [(db) => linked().enqueueFrom(db, select(db, { payload: orders.id })), "cannot run in SQL"],
  [
    (db) =>
      linked().enqueueFrom(db, select(db, { payload: orders.id, link: { order: orders.id } })),
    '"order"',
  ],
])("a call is refused with: $1", async ([call, text]) => {
  expect((await refusalOf(call)).message).toContain(text);
});
