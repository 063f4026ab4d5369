// `job.step`: work whose value is kept in the job's row, so that a later run skips it.
import { toJson } from "../../core/json.js";
import { keyOption } from "../../core/keys.js";
import { boolean, checkFunction, checkKeys, describe } from "../../options.js";
import type { FencedWrite } from "../../worker/seams.js";
import type { Journal } from "./journal.js";
import { type Note, writeNotes } from "./notes.js";
import { StepPromise, Uses } from "./step-promise.js";
import type { Turn } from "./turns.js";
import { notStorable, stepData } from "./value.js";

type Work = (tx?: unknown) => unknown;

export function step(
  journal: Journal,
  given: string,
  fn: Work,
  options: { transaction?: boolean } = {},
): Promise<unknown> {
  const name = keyOption("job.step: the name", given);
  checkFunction("job.step: the second argument", fn);
  checkKeys("job.step", options, ["transaction"]);
  const inTransaction = boolean("job.step: transaction", options.transaction ?? false);
  const refused = journal.enter("step", name);
  if (refused) return refused;

  const run = new Step(journal, name, fn);
  return StepPromise.of(journal.running.track(run.result(inTransaction)), run.uses);
}

class Step {
  readonly uses = new Uses();

  readonly #journal: Journal;
  readonly #name: string;
  readonly #fn: Work;
  #turn: Turn | undefined;

  constructor(journal: Journal, name: string, fn: Work) {
    this.#journal = journal;
    this.#name = name;
    this.#fn = fn;
  }

  async result(inTransaction: boolean): Promise<unknown> {
    const journal = this.#journal;
    const { running } = journal;
    try {
      const { step } = await journal.recorded(this.#name, "step");
      let value = step?.value;
      if (step) {
        this.#turn = journal.turns.take(step.order ?? 0);
      } else {
        const late = running.tooLate("step");
        if (late) throw late;
        value = await (inTransaction ? this.#inTransaction() : this.#plainly());
      }
      // The steps before it may be waiting for the one connection, which its caller has.
      if (running.blockingTx && !step) this.#turn?.drop();
      else await this.#turn?.ready();
      journal.latest = this.uses;
      return value;
    } catch (error) {
      this.#turn?.drop();
      journal.forget(this.#name);
      throw error;
    }
  }

  /** called-from.ts knows this method by its name. */
  async awaitJobStep(...tx: [tx?: unknown]): Promise<unknown> {
    this.#journal.working++;
    try {
      return await this.#fn(...tx);
    } finally {
      this.#journal.working--;
    }
  }

  async #plainly(): Promise<unknown> {
    const { value, note } = this.#checkpoint(await this.awaitJobStep());
    await this.#journal.store(note);
    return value;
  }

  #inTransaction(): Promise<unknown> {
    const journal = this.#journal;
    const { running, names } = journal;
    let before: Set<string> | undefined;
    // A transaction that gives way calls this again, and the steps inside it have then not come twice.
    const callback: Work = (tx) => {
      this.#turn?.drop();
      before ??= new Set(names);
      for (const name of names) if (!before.has(name)) journal.forget(name);
      return this.awaitJobStep(tx);
    };
    return running.transaction(callback, (returned) => {
      const { value, note } = this.#checkpoint(returned);
      const write: FencedWrite["write"] = (db, _jobs, options) => {
        // A step that has cancelled its own job is the last write, so no later one joins the steps.
        const column = options.orWhen ? "steps" : note.column;
        return writeNotes(db, running.host.tables, [{ ...note, column }], options);
      };
      return { value, writes: [{ jobs: [running.job], write }] };
    });
  }

  #checkpoint(returned: unknown): { value: unknown; note: Note } {
    const json = returned === undefined ? undefined : this.#toJson(returned);
    const { note, turn } = this.#journal.ended(this.#name, { json });
    this.#turn = turn;
    // The first run gives the value as JSON brings it back, just as a later one will.
    return { value: json && JSON.parse(json), note };
  }

  #toJson(value: unknown): string {
    const { running } = this.#journal;
    try {
      return toJson(stepData(value), running.job.spec.maxPayloadBytes);
    } catch (error) {
      throw running.permanent(notStorable(`step(${describe(this.#name)})`, error));
    }
  }
}
