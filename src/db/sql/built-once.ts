// Drizzle takes 50 to 150 µs to build one of the queue's statements, which is as long as Postgres takes
// to run it prepared. So a statement that runs for every few jobs is built once, and only its parameters
// change.
//
// The function that builds it gets an `Input`, a placeholder, in place of the values. Inside `sql`, an
// `Input` becomes a parameter that is read afresh for each run. If the text depends on a value, the
// builder has to ask through `decide` or `fixed`, and each different answer gets a statement of its own.
// So one run's value can never end up in the text that another run uses. The price is memory: ask only
// questions with few answers.
import { type BuildQueryConfig, type Query, SQL, type SQLWrapper, sql } from "drizzle-orm";
import type { Tables } from "../../schema/tables.js";

/** The values of one run, with what has been worked out from them so far. */
type Run = Map<Input<unknown> | "root", unknown>;

export class Input<T> {
  readonly #compute: (run: Run) => T;
  /** The decisions of the build that this belongs to. */
  readonly #build: Build;

  constructor(compute: (run: Run) => T, build: Build) {
    this.#compute = compute;
    this.#build = build;
  }

  map<U>(compute: (value: T) => U): Input<U> {
    return new Input((run) => compute(this.read(run)), this.#build);
  }

  at<Key extends keyof T>(key: Key): Input<T[Key]> {
    return this.map((value) => value[key]);
  }

  /** A member that is part of the statement's text, such as a definition or a piece of SQL. */
  fixed<Key extends keyof T>(key: Key): T[Key] {
    return this.decide((value) => value[key]);
  }

  /** Asks a question whose answer shapes the statement's text. Objects are compared by identity. */
  decide<U>(question: (value: T) => U): U {
    const asked = this.map(question);
    const answer = asked.read(this.#build.run);
    this.#build.decisions.push([asked, answer]);
    return answer;
  }

  read(run: Run): T {
    if (!run.has(this)) run.set(this, this.#compute(run));
    return run.get(this) as T;
  }
}

/**
 * A value or its placeholder, for pieces of SQL that are used both in ordinary statements and in those
 * built once.
 */
export type Given<T> = T | Input<T>;

export function mapped<T, U>(given: Given<T>, compute: (value: T) => U): Given<U> {
  return given instanceof Input ? given.map(compute) : compute(given);
}

export function decided<T, U>(given: Given<T>, question: (value: T) => U): U {
  return given instanceof Input ? given.decide(question) : question(given);
}

interface Build {
  run: Run;
  decisions: [question: Input<unknown>, answer: unknown][];
}

/** A node of the tree that leads from a run's values to its statement. */
class Fork {
  question: Input<unknown> | undefined;
  template: Template | undefined;
  readonly #byValue = new Map<unknown, Fork>();
  readonly #byObject = new WeakMap<object, Fork>();

  next(answer: unknown): Fork {
    const isObject = Object(answer) === answer;
    const forks = (isObject ? this.#byObject : this.#byValue) as Map<unknown, Fork>;
    if (!forks.has(answer)) forks.set(answer, new Fork());
    return forks.get(answer) as Fork;
  }
}

/**
 * Gives a function that turns a run's values into a statement for `execute`. That statement cannot be
 * nested in another.
 */
export function builtOnce<Values extends { tables: Tables }>(
  build: (tables: Values["tables"], input: Input<Values>) => SQL,
): (values: Values) => SQLWrapper {
  const root = new Fork();
  return (values) => {
    const run: Run = new Map([["root", values]]);
    let fork = root;
    while (fork.question) fork = fork.next(fork.question.read(run));
    if (fork.template) return new Bound(fork.template, run);

    const made: Build = { run, decisions: [] };
    const input = new Input((run) => run.get("root") as Values, made);
    const tables = input.fixed("tables");
    // The test helpers replace the clock, which is part of the text.
    input.decide(({ tables }) => tables.now);
    const template = new Template(build(tables, input));
    fork = root;
    for (const [question, answer] of made.decisions) {
      fork.question ??= question;
      fork = fork.next(answer);
    }
    fork.template = template;
    // The template's inputs must not keep this run's payloads alive.
    made.run = new Map();
    return new Bound(template, run);
  };
}

// Marks the places of the parameters while the text is rendered. No SQL identifier can contain a NUL.
const GAP = "\0";

class Template {
  readonly #statement: SQL;
  /**
   * The text is rendered once for each `casing` of a Drizzle 0.45 `db`, since that decides the names of
   * the app's columns.
   */
  readonly #rendered = new WeakMap<object, Rendered>();

  constructor(statement: SQL) {
    this.#statement = statement;
  }

  render(config: BuildQueryConfig): Rendered {
    const key = config.casing ?? this;
    let rendered = this.#rendered.get(key);
    if (!rendered) {
      const { sql: text, params } = this.#statement.toQuery({ ...config, escapeParam: () => GAP });
      const parts = text.split(GAP);
      rendered = { parts, params, text: parts.reduce((all, part, n) => `${all}$${n}${part}`) };
      this.#rendered.set(key, rendered);
    }
    return rendered;
  }
}

interface Rendered {
  /** The text with `$1` and so on, and its parts between those. */
  text: string;
  parts: string[];
  params: unknown[];
}

/** A template with the values of one run. Drizzle's `execute` asks it for its text and parameters. */
class Bound extends SQL {
  readonly #template: Template;
  readonly #run: Run;

  constructor(template: Template, run: Run) {
    super([]);
    this.#template = template;
    this.#run = run;
  }

  override toQuery(config: BuildQueryConfig): Query {
    const { text, parts, params: given } = this.#template.render(config);
    const params = given.map((param) => (param instanceof Input ? param.read(this.#run) : param));
    if (config.escapeParam(0, null) === "$1") return { sql: text, params };
    // The driver writes its parameters in some other way, as db/drivers/bun-sql.ts does.
    const chunks = parts.map(
      (part, n) => sql`${n > 0 ? sql.param(params[n - 1]) : undefined}${sql.raw(part)}`,
    );
    return sql.join(chunks).toQuery(config);
  }
}
