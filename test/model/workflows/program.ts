// Random workflows, as JSON. A new kind of node needs a type and a maker here, a case in handler.ts, and,
// if it promises something of its own, a rule in oracle.ts.
import type { Random } from "../../soak/random.js";

/** With `chained`, the handler uses the call's own promise through `then`. Otherwise a helper awaits it. */
type Call = { chained: boolean } & (
  | {
      kind: "step";
      /** How many of its executions throw. */
      fails: number;
      /** How often the handler calls it under the same name before it lets the error through. */
      tries: number;
      transaction: boolean;
      /** A message that it sends to its own job. */
      sends?: string;
      /** With this it is a `job.stream` of so many chunks, and an execution that throws does so after them. */
      chunks?: number;
      retries?: { maxAttempts: number; backoff: number };
    }
  | { kind: "sleep"; ms: number }
  | { kind: "receive"; message: string; timeout?: number; match?: { odd: boolean } }
  | { kind: "children"; many: boolean; fail: boolean[]; delay: number }
);

type Shape =
  | Call
  /** An await that is no step. A timer takes another time in each run, of `ms` at most. */
  | { kind: "pause"; on: "timer" | "select" | "progress"; ms: number }
  | { kind: "sequence"; parts: Node[]; rounds: number }
  /** The parts are what is tried, and what follows an error. A compensation then throws the error on. */
  | { kind: "try"; parts: [Node, Node]; compensates: boolean }
  | { kind: "all" | "allSettled" | "race" | "any" | "job.race"; parts: Node[] };

export type Node = Shape & { id: number };
export type NodeOf<Kind> = Node & { kind: Kind };

export interface Program {
  root: Node;
  /** How often the root runs, with a `job.restart` between one lap and the next. */
  laps: number;
  /** True if it ends with `job.complete`, and false if it simply returns. */
  completes: boolean;
}

export const ALWAYS = 1_000;
/** Nothing that waits this long ends by itself during a test. */
export const DAY = 86_400_000;
/** The only message that is received with a `match`, for its odd or its even numbers. */
const MATCHED = "blue";
/** The app sends enough of these for each `receive` that a program could make. */
export const SHARED_MESSAGES = ["red", MATCHED];

export function generate(random: Random, depth = 3): Program {
  const laps = random.oneIn(5) ? random.pick([2, 2, 3]) : 1;
  // Smaller laps keep such a program from taking much longer than the others.
  return { ...new Generator(random).program(laps > 1 ? depth - 1 : depth), laps };
}

class Generator {
  readonly #random: Random;
  /** Half of all programs have `job.race` for all their races, so that nothing excuses a refusal. */
  readonly #hasNativeRaces: boolean;
  #ids = 0;

  constructor(random: Random) {
    this.#random = random;
    this.#hasNativeRaces = random.oneIn(2);
  }

  program(depth: number): Omit<Program, "laps"> {
    const parts = [this.#compound(depth), this.#any(depth - 2)].map((part) =>
      canFail(part) && !this.#random.oneIn(5) ? this.#try(part, 0, false) : part,
    );
    // The last sleep has the whole program replayed, and the step acts on what that replay has seen.
    const root = this.#sequence(...parts, this.#sleep(80), this.#step(0));
    return { root, completes: this.#random.oneIn(2) };
  }

  #node<Made extends Shape>(shape: Made): Made & { id: number } {
    return { ...shape, id: ++this.#ids };
  }

  #oneOf(...weighted: [weight: number, make: () => Node][]): Node {
    return this.#random.pick(weighted.flatMap(([weight, make]) => Array(weight).fill(make)))();
  }

  #several(make: () => Node): Node[] {
    return Array.from({ length: this.#random.pick([2, 2, 3]) }, make);
  }

  #any(depth: number): Node {
    return depth <= 0 || this.#random.oneIn(2) ? this.#simple() : this.#compound(depth);
  }

  #simple(): Node {
    const random = this.#random;
    return this.#oneOf(
      [4, () => this.#step(0)],
      [3, () => this.#step(random.pick([1, 1, 2, ALWAYS]))],
      [1, () => this.#withRetries(this.#step(random.pick([1, 2, 2, ALWAYS])))],
      [2, () => this.#stream()],
      [2, () => this.#sleep(random.between(1, 120))],
      [3, () => this.#receive(random.pick(SHARED_MESSAGES), random.pick([0, 0, 60]))],
      [1, () => this.#children(0)],
      [3, () => this.#sequence(this.#pause(), this.#step(0))],
      [1, () => this.#sequence(this.#step(0), this.#pause())],
    );
  }

  #compound(depth: number): Node {
    const random = this.#random;
    const part = (): Node => this.#any(depth - 1);
    const native = this.#hasNativeRaces ? 1 : 0;
    return this.#oneOf(
      [2, () => this.#sequence(...this.#several(part))],
      [1, () => this.#node({ kind: "sequence", parts: [part()], rounds: random.between(2, 3) })],
      [2, () => this.#try(this.#sequence(part(), this.#step(1)), depth - 1, random.oneIn(2))],
      [2, () => this.#node({ kind: "all", parts: this.#several(part) })],
      [1, () => this.#node({ kind: "allSettled", parts: this.#several(part) })],
      [2, () => this.#echo()],
      [6 - 4 * native, () => this.#jobRace(part)],
      [3 * native, () => this.#nativeRace(part)],
      [5 * native, () => this.#nativeRace(() => this.#closeRacer())],
    );
  }

  #step(fails: number): NodeOf<"step"> {
    const random = this.#random;
    // A transaction that throws leaves no record by which to count its executions.
    const transaction = (fails === 0 || fails === ALWAYS) && random.oneIn(4);
    const tries = fails > 0 && random.oneIn(4) ? 2 : 1;
    return this.#node({ kind: "step", fails, tries, transaction, chained: random.oneIn(3) });
  }

  #withRetries(step: NodeOf<"step">): Node {
    const random = this.#random;
    const retries = { maxAttempts: random.between(2, 3), backoff: random.pick([5, 100]) };
    return { ...step, transaction: false, retries };
  }

  #stream(): Node {
    const random = this.#random;
    const step = this.#step(random.pick([0, 0, 1, 2]));
    const stream = { ...step, transaction: false, chunks: random.between(0, 4) };
    return random.oneIn(3) ? this.#withRetries(stream) : stream;
  }

  #sleep(ms: number): Node {
    return this.#node({ kind: "sleep", ms, chained: this.#random.oneIn(2) });
  }

  #receive(message: string, timeout = 0): Node {
    const random = this.#random;
    const options = {
      ...(timeout > 0 && { timeout }),
      ...(message === MATCHED && !random.oneIn(3) && { match: { odd: !random.oneIn(3) } }),
    };
    return this.#node({ kind: "receive", message, chained: random.oneIn(2), ...options });
  }

  #children(delay: number): Node {
    const random = this.#random;
    const many = random.oneIn(2);
    const fail = Array.from({ length: many ? random.between(1, 3) : 1 }, () => random.oneIn(4));
    return this.#node({ kind: "children", many, fail, delay, chained: random.oneIn(2) });
  }

  #pause(): Node {
    const on = this.#random.pick(["timer", "timer", "select", "progress"] as const);
    return this.#node({ kind: "pause", on, ms: this.#random.pick([5, 40, 120]) });
  }

  #timer(ms: number): Node {
    return this.#node({ kind: "pause", on: "timer", ms });
  }

  #sequence(...parts: Node[]): Node {
    return this.#node({ kind: "sequence", parts, rounds: 1 });
  }

  #try(body: Node, depth: number, compensates: boolean): Node {
    // An error that came after a plain await would turn a `Promise.all` around it into a race of timers.
    const rescue = compensates ? this.#sequence(this.#any(depth), this.#step(0)) : this.#any(depth);
    return this.#node({ kind: "try", parts: [body, rescue], compensates });
  }

  /** A wait that only the handler itself can end, after an await during which its job is likely to park. */
  #echo(): Node {
    const message = `echo${this.#ids}`;
    const sender = { ...this.#step(0), transaction: true, sends: message };
    const parts = [this.#receive(message), this.#sequence(this.#timer(400), sender)];
    return this.#node({ kind: "all", parts });
  }

  #jobRace(part: () => Node): Node {
    const random = this.#random;
    const parts = this.#several(() =>
      this.#oneOf(
        [4, part],
        [2, () => this.#pause()],
        [1, () => this.#receive(random.pick(SHARED_MESSAGES))],
        [1, () => this.#sequence(this.#timer(200), this.#step(0), this.#step(0))],
      ),
    );
    const endless = [() => this.#sleep(DAY), () => this.#children(DAY)];
    if (random.oneIn(3)) parts.push(random.pick(endless)());
    return this.#node({ kind: "job.race", parts: random.shuffled(parts) });
  }

  #nativeRace(part: () => Node): Node {
    const kind = this.#random.pick(["race", "race", "any"] as const);
    const parts = this.#several(() => {
      const racer = part();
      // The guarantee does not cover a bare timer in a native race.
      return nodesOf(racer).some(isCall) ? racer : this.#sequence(this.#step(0), racer);
    });
    return this.#node({ kind, parts });
  }

  /** Racers that end at about the same time, some after a timer, so that a replay could have another winner. */
  #closeRacer(): Node {
    return this.#oneOf(
      [3, () => this.#sequence(this.#step(0), this.#timer(60))],
      [1, () => this.#sequence(this.#step(0), this.#step(0), this.#step(0))],
      [1, () => this.#sleep(60)],
    );
  }
}

export function nodesOf(node: Node): Node[] {
  return [node, ...("parts" in node ? node.parts.flatMap(nodesOf) : [])];
}

export function isCall(node: Node): boolean {
  return "chained" in node;
}

export function isNativeRace({ kind }: Node): boolean {
  return kind === "race" || kind === "any";
}

export function canFail(node: Node): boolean {
  if (node.kind === "step") return node.fails >= (node.retries?.maxAttempts ?? 1);
  if (node.kind === "children") return !node.many && node.fail[0];
  if (node.kind === "try" && !node.compensates) return canFail(node.parts[1]);
  return "parts" in node && node.kind !== "allSettled" && node.parts.some(canFail);
}

/** True if the handler may go on while some of this node's parts are still running. */
export function abandonsParts(node: Node): boolean {
  return isNativeRace(node) || (node.kind === "all" && canFail(node));
}

/** True if the last thing that it awaits may be no step. The handler has a step follow each native race. */
export function endsOnPause(node: Node): boolean {
  if (node.kind === "sequence") return endsOnPause(node.parts.at(-1) as Node);
  if (node.kind === "try" || node.kind === "all" || node.kind === "allSettled")
    return node.parts.some(endsOnPause);
  return node.kind === "pause";
}

/** How many messages of this name are sure to be enough for the node. Only every other one fits a `match`. */
export function appetite(node: Node, message: string): number {
  if (node.kind === "receive" && node.message === message) return message === MATCHED ? 2 : 1;
  if (!("parts" in node)) return 0;
  const once = node.parts.reduce((sum, part) => sum + appetite(part, message), 0);
  return node.kind === "sequence" ? once * node.rounds : once;
}

/** The program with a sleep after one of its nodes, which parks its job there. */
export function withSleepAfter(program: Program, id: number): Program {
  const sleep: Node = { kind: "sleep", ms: 80, chained: false, id: -1 };
  const rewrite = (node: Node): Node => {
    if (node.id === id) return { kind: "sequence", parts: [node, sleep], rounds: 1, id: -2 };
    return "parts" in node ? ({ ...node, parts: node.parts.map(rewrite) } as Node) : node;
  };
  return { ...program, root: rewrite(program.root) };
}

/** The step that follows a native race shares its id. */
export function stepAfter({ id }: Node): NodeOf<"step"> {
  return { id, kind: "step", fails: 0, tries: 1, transaction: false, chained: false };
}
