import { sql } from "drizzle-orm";
import { PgDialect } from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { builtOnce } from "../../src/db/sql/built-once.js";

const render = (statement) => {
  const { sql: text, params } = new PgDialect().sqlToQuery(statement.getSQL());
  return [text, params];
};

function counting() {
  const builds = [];
  const statement = builtOnce((tables, input) => {
    builds.push(tables);
    const limit = input.decide(({ size }) => size !== undefined)
      ? sql` limit ${input.at("size")}`
      : undefined;
    return sql`select ${tables.now}, ${"fixed"}, ${input.map(({ name }) => name.length)}${limit}`;
  });
  return { builds, statement, tables: { now: sql`now()` } };
}

test("each answer to a decision is built once, and every run has its own values", () => {
  const { builds, statement, tables } = counting();
  const runs = [{ name: "a" }, { name: "bb", size: 5 }, { name: "ccc" }, { name: "", size: 0 }];
  expect(runs.map((run) => statement({ tables, ...run })).map(render)).toEqual([
    ["select now(), $1, $2", ["fixed", 1]],
    ["select now(), $1, $2 limit $3", ["fixed", 2, 5]],
    ["select now(), $1, $2", ["fixed", 3]],
    ["select now(), $1, $2 limit $3", ["fixed", 0, 0]],
  ]);
  expect(builds).toHaveLength(2);
});

test("other tables and a moved clock get statements of their own", () => {
  const { statement, tables } = counting();
  const textFor = (tables) => render(statement({ tables, name: "" }))[0];
  expect(textFor(tables)).toMatch("now()");
  expect(textFor({ now: sql`elsewhere()` })).toMatch("elsewhere()");
  tables.now = sql`later()`;
  expect(textFor(tables)).toMatch("later()");
});
