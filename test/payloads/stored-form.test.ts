import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import fc from "fast-check";
import * as v from "valibot";
import { expect, test, vi } from "vitest";
import { z } from "zod";
import { jobSchedules } from "../../examples/shop/schema.js";
import { parse, prepare } from "../../src/payloads/validate.js";
import { setClock } from "../support/internals.js";
import { allJobs, errorOf, range } from "../support/queue-checks.js";
import { openShop } from "../support/shop.js";

const subject = { name: "sync", part: "payload" };
const store = async (schema, value) => prepare(subject, schema, value, 2 ** 20);

const uuid = expect.stringMatching(/^[\da-f-]{36}$/);
const zId = z.string().default(randomUUID);
const vId = v.optional(v.string(), randomUUID);
const cents = z.number().transform((euros) => euros * 100);
const user = { id: 1, hash: "secret" };
const zUser = z.object({ id: z.number() });

class Box {
  #content;
  constructor(content) {
    this.#content = content;
  }
  open = () => this.#content;
}

class Secret {
  constructor(content) {
    this.content = content;
  }
  toJSON() {
    return "***";
  }
}

/** As Effect's Redacted: a label shows, and the value does not. */
class Redacted {
  label = "redacted";
  #value;
  constructor(value) {
    this.#value = value;
  }
  get value() {
    return this.#value;
  }
  toJSON() {
    return "<redacted>";
  }
}

/** As Effect's Option. */
class None {
  toJSON() {
    return { _tag: "None" };
  }
}
class Some {
  constructor(value) {
    this.value = value;
  }
  toJSON() {
    return { _tag: "Some", value: this.value };
  }
}
const option = (schema) =>
  schema.optional().transform((value) => (value === undefined ? new None() : new Some(value)));

class Ring {
  self = this;
}

// biome-ignore format: a table
const STEADY = [
  ["a Zod default", z.object({ id: zId }), {}, { id: uuid }],
  ["a Valibot default", v.object({ id: vId }), {}, { id: uuid }],
  ["a default for null", v.object({ id: v.nullish(v.string(), randomUUID) }), { id: null }, { id: uuid }],
  ["a default for the whole", zId, undefined, uuid],
  ["a default beside a transform", z.object({ id: zId, cents }), { cents: 2 }, { id: uuid, cents: 2 }],
  ["defaults in an array", z.array(z.object({ id: zId })), [{}, { id: "a" }], [{ id: uuid }, { id: "a" }]],
  ["a Date by default", z.object({ at: z.coerce.date().default(() => new Date(0)) }), {}, { at: new Date(0).toJSON() }],
  ["a default that a transform would change", z.object({ id: zId, cents: cents.default(5) }), {}, { id: uuid }],
  ["a default inside a default", z.object({ a: z.object({ id: zId, cents: cents.prefault(5) }).prefault({}) }), {}, { a: { id: uuid } }],
  ["a renamed default", z.object({ id: zId, note: z.string().optional() }).transform(({ id }) => ({ ref: id })), {}, { id: uuid }],
  ["a default in camel case", z.object({ max_n: z.number().default(3) }).transform((x) => ({ maxN: x.max_n })), {}, { max_n: 3 }],
  ["a default of any type", z.object({ id: z.any().default(randomUUID) }), {}, { id: uuid }],
  ["a default from catch", z.object({ id: z.string().catch(() => randomUUID()) }), {}, { id: uuid }],
  ["a default in one of a list's kinds", z.array(z.union([z.object({ k: z.literal(1), a: zId }), z.object({ a: cents.prefault(1) })])), [{}, { k: 1 }], [{}, { k: 1, a: uuid }]],
  ["a renamed default in a strict object", z.strictObject({ id: zId }).transform(({ id }) => ({ ref: id })), {}, { id: uuid }],
  ["a renamed Valibot default", v.pipe(v.object({ id: vId }), v.transform(({ id }) => ({ ref: id }))), { a: 1 }, { id: uuid }],
  ["a class as output", z.object({ id: z.number(), ref: zId }).transform((x) => Object.assign(new Error(), x)), user, { id: 1, ref: uuid }],
  ["a URL as output", z.object({ id: z.number().transform((n) => new URL(`x:${n}`)) }), user, { id: 1 }],
  ["an async schema", z.object({ id: zId }).transform(async (x) => x), { hash: "secret" }, { id: uuid }],
  ["a key that Zod strips", zUser, user, { id: 1 }],
  ["a key that Valibot strips", v.object({ id: v.number() }), user, { id: 1 }],
  ["nested keys", z.object({ to: z.array(zUser), by: z.record(z.string(), zUser) }), { to: [user], by: { a: user } }, { to: [{ id: 1 }], by: { a: { id: 1 } } }],
  ["a loose object", z.looseObject({}).transform((x) => ({ ...x, derived: 1 })), user, user],
  ["a renamed key", zUser.transform(({ id }) => ({ userId: id })), user, { id: 1 }],
  ["a renamed key at its default", z.object({ id: z.number().default(1) }).transform(({ id }) => ({ n: id })), user, { id: 1 }],
  ["keys under a renamed key", z.object({ user: zUser }).transform((x) => x.user.id), { user }, { user: { id: 1 } }],
  ["renamed data of any shape", z.object({ a: z.unknown() }).transform(({ a }) => ({ b: a })), { a: user }, { a: user }],
  ["a filtered array", z.array(zUser).transform((all) => all.slice(1)), [user, user], [{ id: 1 }, { id: 1 }]],
  ["a Map as output", zUser.transform(({ id }) => new Map([[id, 1n]])), user, { id: 1 }],
  ["a copy before the schema", z.preprocess((x) => ({ ...x }), zUser), user, { id: 1 }],
  ["a union", z.union([z.object({ hash: z.number() }), zUser]), user, { id: 1 }],
  ["a key whose presence counts", z.any().transform((x) => Object.keys(x).length), user, user],
  ["a transform in place", z.any().transform((x) => Object.assign(x, { id: x.id + 1 })), user, user],
  ["a Date by default, where any value will do", z.object({ at: z.any().default(new Date(0)) }), {}, {}],
  ["a key beside an absent Option", z.object({ id: z.number(), a: option(z.string()) }), user, { id: 1 }],
  ["a key beside an Option", z.object({ id: option(z.number()) }), user, { id: 1 }],
  ["a key inside an Option", z.object({ a: option(zUser), b: option(zUser) }), { a: user }, { a: { id: 1 } }],
  ["keys beside Options in a list", z.array(z.object({ id: option(z.number()) })), [user, user], [{ id: 1 }, { id: 1 }]],
  ["a key beside a class with a cycle", z.object({ id: z.number().transform(() => new Ring()), ref: zId }), user, { id: 1, ref: uuid }],
  ["a key named __proto__", zUser, JSON.parse('{"id":1,"__proto__":{"hash":"secret"}}'), { id: 1 }],
];

test.for(STEADY)(
  "%s is stored so that each read is the same",
  async ([, schema, given, stored]) => {
    const { json, read } = await store(schema, given);
    expect(JSON.parse(json)).toEqual(stored);
    expect(await parse(subject, schema, json)).toEqual(read());
  },
);

// biome-ignore format: a table
test.for([
  ["beside a default", z.object({ id: z.number(), ref: zId }).transform((x) => ({ ...x, salt: Math.random() })), user, { id: 1, ref: uuid }],
  ["over its input", z.object({ a: z.unknown() }).transform(({ a }) => Math.random() + JSON.stringify(a)), { a: user, b: 1 }, { a: user }],
  ["on a strict object", z.strictObject({}).transform(() => ({ at: new Date(), id: randomUUID() })), {}, {}],
  ["on no payload", z.void().transform(() => randomUUID()), undefined, null],
  ["that redacts its input", z.object({ a: z.any() }).transform(({ a }) => new Secret(a)), { a: user }, { a: user }],
  ["that hides its input", z.any().transform((x) => new Box(x)), user, user],
  ["that hides one field", z.object({ a: z.any().transform((x) => new Redacted(x)) }), { a: user, b: 1 }, { a: user }],
  ["that checks its input and hides it", z.custom((x) => x.id > 0).transform((x) => ({ id: x.id, all: new Box(x) })), user, user],
  ["that hides one field under another's name", z.object({ a: z.any(), b: z.any() }).transform(({ b }) => ({ a: new Box(b) })), { a: 1, b: user }, { a: 1, b: user }],
  ["that hides a list's last item", z.array(z.any()).transform((all) => [new Box(all[1])]), [user, user], [user, user]],
])("a transform whose outputs cannot be compared, %s, loses nothing", async ([, schema, given, stored]) => {
  expect(JSON.parse((await store(schema, given)).json)).toEqual(stored);
});

test.for([
  v.object({
    a: v.optional(
      v.pipe(
        v.string(),
        v.transform((id) => `job-${id}`),
      ),
      randomUUID,
    ),
  }),
  z.object({ a: z.date().default(() => new Date()) }),
  z.object({ a: z.any().default(() => new Secret(randomUUID())) }),
])("a generated default that cannot be stored is refused (%#)", async (schema) => {
  const error = await errorOf(() => store(schema, {}));
  expect(error.code).toBe("INVALID_PAYLOAD");
  expect(error.message).toMatch(/payload\.a has a default/);
});

test.for([
  ["private", (value) => new Redacted(value), (wrapper) => wrapper.value],
  ["public", (value) => new Secret(value), (wrapper) => wrapper.content],
  ["closed-over", (value) => ({ get: () => value, toJSON: () => "***" }), (it) => it.get()],
])("a default in a wrapper that redacts its %s value arrives whole", async ([, wrap, unwrap]) => {
  const schema = z.object({ token: z.string().transform(wrap).prefault("hunter2"), id: zId });
  const { json } = await store(schema, {});
  expect(unwrap((await parse(subject, schema, json)).token)).toBe("hunter2");
  expect(JSON.parse(json)).toEqual({ id: uuid });
});

test("a schema runs once if it adds and strips nothing, and a few times however long the payload", async () => {
  const runs = vi.fn(() => true);
  const counted = (schema) => z.any().refine(runs).pipe(schema);
  await store(counted(z.object({ cents, id: zId })), { id: "a", cents: 1 });
  expect(runs).toHaveBeenCalledTimes(1);

  const item = z.object({ id: z.number(), ref: zId }).transform(({ id, ref }) => ({ n: id, ref }));
  const users = range(1_000).map(() => user);
  expect((await store(counted(z.array(item)), users)).json).not.toContain("secret");
  expect(runs.mock.calls.length).toBeLessThan(12);
  const byId = await store(counted(z.record(z.string(), item)), { ...users });
  expect(byId.json).not.toContain("secret");
  expect(Object.values(JSON.parse(byId.json))).toEqual(users.map(() => ({ id: 1, ref: uuid })));
  expect(runs.mock.calls.length).toBeLessThan(150);
});

test("whatever the schema, the stored form reads as the given one did", async () => {
  const { shape } = fc.letrec((tie) => ({
    shape: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom([cents, 2], [zId, undefined], [cents.prefault(1), undefined], [zUser, user]),
      tie("shape").map(([schema, value]) => [z.array(z.object({ a: schema })), [{ a: value }]]),
      fc
        .tuple(tie("shape"), tie("shape"), fc.boolean())
        .map(([[a, one], [b, other], wrap]) => [
          z.object({ a, b }).transform((x) => (wrap ? { ...x, c: 1 } : x)),
          { a: one, b: other, hash: "secret" },
        ]),
    ),
  }));
  const property = fc.asyncProperty(shape, async ([schema, given]) => {
    const { json, read } = await store(schema, given);
    expect(json).not.toContain("secret");
    expect(await parse(subject, schema, json)).toEqual(read());
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test("every attempt, the key and each reader of the result see one value", async () => {
  const { db, queue, worker } = await openShop();
  const schema = z.object({ id: z.number(), ref: zId });
  const keyLimit = { key: ({ ref }) => ref };
  const sync = queue.define("sync", { payload: schema, result: schema, keyLimit, backoff: 0 });
  const options = { uniqueKey: "a", debounce: 0 };
  await sync.enqueue(db, { id: 0 }, options);
  const { id } = await sync.enqueue(db, user, options);
  const seen = [];
  await worker()
    .handle(sync, (job) => (seen.push(job.payload) < 2 ? Promise.reject(new Error()) : user))
    .drain();

  const [row] = await allJobs(db);
  expect(row.payload).toEqual({ id: 1, ref: row.limitKey });
  expect(seen).toEqual([row.payload, row.payload]);
  expect(row.result).toEqual({ id: 1, ref: uuid });
  expect(await sync.waitFor(db, id)).toEqual(row.result);
});

test("a schedule stores nothing stripped, and each tick gets its own default", async () => {
  const { db, queue, worker } = await openShop();
  const moveTo = setClock(queue, "2040-01-01T00:30:00Z");
  const sync = queue.define("sync", { payload: z.object({ id: z.number(), ref: zId }) });
  await sync.schedule(db, "a", { cron: "@hourly", catchUp: "all", payload: user });
  moveTo("2040-01-01T02:30:00Z");
  await worker()
    .handle(sync, () => {})
    .drain();
  expect((await db.select().from(jobSchedules))[0].payload).toEqual({ id: 1 });
  expect(new Set((await allJobs(db)).map(({ payload }) => payload.ref)).size).toBe(2);
});

test("a row that was stored as given still gets its defaults and transforms", async () => {
  const { db, queue } = await openShop();
  const sync = queue.define("sync", { payload: z.object({ cents, ref: zId }) });
  await db.execute(sql`insert into jobs (name, payload) values ('sync', '{"cents": 2, "a": 1}')`);
  expect((await sync.claim(db))[0].payload).toEqual({ cents: 200, ref: uuid });
});
